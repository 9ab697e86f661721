// Builds Python objects from a pickle, with the library's restricted unpickler.
#pragma once

#include <utility>

#include "bindings/python.h"
#include "io/limits.h"
#include "io/pickle.h"

namespace rushlight::python {

// The object, and the offset that follows the pickle. Plain data is built here. All else is up to
// the methods of `policy`, which rushlight/serialization/policy.py describes.
std::pair<nb::object, int64_t> unpickle(const io::Source& source, int64_t offset,
                                        nb::handle policy);

// Spends an item for each part of plain data, as often as it is shared.
void spend_on(io::Allowance& allowance, nb::handle value);

}  // namespace rushlight::python
