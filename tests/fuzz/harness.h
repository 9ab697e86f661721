// What the C++ fuzzers share. Each defines `fuzz`, and ends the process on a finding.
#pragma once

#include <string>
#include <string_view>

#include "core/function_ref.h"
#include "core/tensor.h"
#include "io/stream.h"

namespace rushlight::fuzzing {

void fuzz(std::string_view input);

void require(bool holds, const char* rule);

// False if the library refuses. Running out of memory is a finding, and so is any other exception.
bool is_accepted(FunctionRef<void()> read);
// For work that a file may make as large as it likes, such as running its graph.
bool is_finished(FunctionRef<void()> run);

// Reads the elements, or the first and last of a great many, so that the sanitizer sees them.
void touch(const Tensor& tensor);

class MemorySink final : public io::Sink {
 public:
  explicit MemorySink(std::string& bytes) : bytes_(bytes) {}
  void write(std::string_view more) override { bytes_ += more; }

 private:
  std::string& bytes_;
};

}  // namespace rushlight::fuzzing
