// Names for a tensor's dimensions. Pointwise operators and copies carry them; others drop them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.h"

namespace rushlight {

// One for each dimension, empty where it has none.
using Names = std::vector<std::string>;

Names names_of(const Tensor& tensor);
void set_names(const Tensor& tensor, Names names);
int64_t dim_named(const Tensor& tensor, std::string_view name);

}  // namespace rushlight
