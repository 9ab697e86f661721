// Reads every record of a zip file, in both ways, and writes what it could read to another.
#include <map>

#include "harness.h"
#include "io/zip.h"

namespace rushlight::fuzzing {
namespace {

using Contents = std::map<std::string, std::string>;

Contents contents_of(const io::ZipReader& zip) {
  Contents found;
  for (const auto& record : zip.records()) {
    const std::string& name = record.first;
    if (!is_accepted([&] { found.emplace(name, zip.read(name)); })) continue;
    const Ref<Storage> storage = zip.read_storage(name);
    require(found[name] == std::string_view(storage->data(), storage->nbytes()),
            "a record is the same as text and as a storage");
  }
  return found;
}

}  // namespace

void fuzz(std::string_view input) {
  const std::shared_ptr<io::Source> source = io::open_memory(input);
  if (!io::starts_as_zip(*source)) io::describe_contents(*source);
  Contents contents;
  if (!is_accepted([&] { contents = contents_of(io::ZipReader(source)); })) return;

  std::string again;
  MemorySink sink(again);
  io::ZipWriter writer(sink);
  for (const auto& [name, bytes] : contents) writer.add(name, bytes);
  writer.finish();
  require(contents_of(io::ZipReader(io::open_memory(again))) == contents,
          "records come back as they were written");
}

}  // namespace rushlight::fuzzing
