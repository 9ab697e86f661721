// Python's bytes and files, as the readers and writers of io/ take them.
#pragma once

#include "bindings/python.h"
#include "io/stream.h"

namespace rushlight::python {

inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nb::bytes bytes_from(std::string_view view) { return nb::bytes(view.data(), view.size()); }

// _io.Source is a nanobind class of this.
struct SourceObject {
  std::shared_ptr<io::Source> source;
};

// `target` is a path as bytes, or a file object.
std::unique_ptr<io::Sink> sink_for(const nb::object& target);

}  // namespace rushlight::python
