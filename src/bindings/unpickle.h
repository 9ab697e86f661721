// Builds Python objects from a pickle, with the library's restricted unpickler.
#pragma once

#include <utility>

#include "bindings/python.h"
#include "io/pickle.h"

namespace rushlight::python {

// The object, and the offset that follows the pickle. Plain data is built here. All else is up to
// the methods of `policy`, which rushlight/serialization/policy.py describes.
std::pair<nb::object, int64_t> unpickle(const io::Source& source, int64_t offset,
                                        nb::handle policy);

}  // namespace rushlight::python
