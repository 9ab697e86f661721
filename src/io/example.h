// tf.train.Example: a message that maps names to lists of strings, floats or integers.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.h"

namespace rushlight::io {

struct Feature {
  std::string_view name;
  // Contiguous float32 or int64. Undefined for a list of strings, and for no list at all.
  Tensor numbers;
  std::vector<std::string_view> strings;
};

// The features borrow from the message. Of two with one name, the later counts. Raises ValueError
// for a malformed message.
std::vector<Feature> parse_example(std::string_view message);
std::string serialize_example(Span<Feature> features);

}  // namespace rushlight::io
