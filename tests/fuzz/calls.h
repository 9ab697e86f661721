// A mutation of a graph's text that words alone would rarely reach.
#pragma once

#include <random>
#include <string>
#include <string_view>

namespace rushlight::fuzzing {

// Adds a call of any operator, with inputs of the right types and awkward values.
std::string with_another_call(std::string_view text, std::minstd_rand& random);

}  // namespace rushlight::fuzzing
