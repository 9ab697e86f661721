// What this library was built from.
#pragma once

namespace rushlight {

// The git commit, or the version with a "v" before it if the sources were not in a repository.
const char* source_revision();

}  // namespace rushlight
