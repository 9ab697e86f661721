// Loads a saved module, and inspects and saves it or runs its methods. The input lists the
// records, each after a line "=== NAME", so that no checksum stands in the way.
#include "export/runtime/commands.h"
#include "graph/archive.h"
#include "graphs.h"
#include "harness.h"
#include "io/zip.h"

namespace rushlight::fuzzing {
namespace {

constexpr std::string_view kMark = "\n=== ";

std::string zipped(std::string_view records) {
  std::string file;
  MemorySink sink(file);
  io::ZipWriter zip(sink, false);
  for (size_t at = records.find(kMark); at != std::string_view::npos;) {
    const size_t start = at + kMark.size();
    at = records.find(kMark, start);
    const std::string_view record = records.substr(start, at - start);
    const std::string_view name = record.substr(0, record.find('\n'));
    zip.add(name, record.substr(std::min(name.size() + 1, record.size())));
  }
  zip.finish();
  return file;
}

}  // namespace

void fuzz(std::string_view input) {
  const std::string file = zipped(input);
  Ref<graph::Object> module;
  graph::ExtraFiles extra;
  if (!is_accepted([&] { module = graph::load(io::open_memory(file), &extra); })) return;

  const Model model(module);
  for (const NamedTensor& each : model.tensors()) touch(each.tensor);
  if (const Turn turn = turn_for(input); turn != Turn::Writing) {
    for (const auto& method : module->methods) exercise(method.second->graph(), {module}, turn);
    return;
  }
  is_accepted([&] { commands::inspect(model, {}, true); });
  std::string again;
  MemorySink sink(again);
  if (is_accepted([&] { graph::save(*module, sink, extra); })) graph::load(io::open_memory(again));
}

}  // namespace rushlight::fuzzing
