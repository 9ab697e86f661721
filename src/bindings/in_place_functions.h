// The in-place operators that PyTorch offers as torch.name_ too. The others are only methods.
#pragma once

#include <string>
#include <string_view>

namespace rushlight::python {

// tools/generate_stubs.py reads this list as well.
inline constexpr std::string_view kInPlaceFunctions =
    " abs_ acos_ acosh_ addmv_ alpha_dropout_ arccos_ arccosh_ arcsin_ arcsinh_ arctan_ arctanh_ "
    "as_strided_ asin_ asinh_ atan_ atanh_ ceil_ celu_ clamp_ clamp_max_ clamp_min_ clip_ "
    "conj_physical_ cos_ cosh_ deg2rad_ dropout_ embedding_renorm_ erf_ erfc_ exp2_ exp_ expm1_ "
    "feature_alpha_dropout_ feature_dropout_ fill_ fix_ floor_ frac_ gcd_ i0_ index_put_ lcm_ "
    "ldexp_ log10_ log1p_ log2_ log_ logit_ nan_to_num_ neg_ negative_ rad2deg_ reciprocal_ relu_ "
    "resize_as_ resize_as_sparse_ round_ rrelu_ rsqrt_ selu_ sigmoid_ sin_ sinc_ sinh_ sqrt_ "
    "square_ tan_ tanh_ threshold_ trunc_ xlogy_ zero_ ";

inline bool is_method_only(const std::string& name) {
  return name.ends_with('_') && !name.starts_with('_') &&
         kInPlaceFunctions.find(" " + name + " ") == std::string_view::npos;
}

}  // namespace rushlight::python
