// Saved modules: Rushlight's own format, which docs/formats.md describes.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "graph/object.h"
#include "io/stream.h"

namespace rushlight::graph {

inline constexpr int64_t kArchiveVersion = 1;

// Files that a user keeps beside the module, by name.
using ExtraFiles = std::map<std::string, std::string>;

// Commits the sink.
void save(const Object& module, io::Sink& sink, const ExtraFiles& extra = {});

// Refuses an archive of PyTorch's, which only Python can read, and says so.
Ref<Object> load(const std::shared_ptr<io::Source>& source, ExtraFiles* extra = nullptr);
Ref<Object> load(const std::string& path);

}  // namespace rushlight::graph
