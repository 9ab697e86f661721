// Reads a .npy file, and writes and reads the tensor again.
#include "harness.h"
#include "io/npy.h"

namespace rushlight::fuzzing {
namespace {

std::string file_of(const Tensor& tensor) {
  std::string file;
  MemorySink sink(file);
  io::write_npy(tensor, sink);
  return file;
}

}  // namespace

void fuzz(std::string_view input) {
  Tensor tensor;
  if (!is_accepted([&] { tensor = io::read_npy(*io::open_memory(input)); })) return;
  touch(tensor);
  const std::string file = file_of(tensor);
  require(file_of(io::read_npy(*io::open_memory(file))) == file, "a tensor survives its file");
}

}  // namespace rushlight::fuzzing
