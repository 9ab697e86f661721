// Mutates a graph's text by whole words and lines, most of which leave it readable.
#include <algorithm>
#include <array>
#include <cctype>
#include <random>
#include <string>
#include <vector>

#include "calls.h"
#include "graph/operators.h"

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t room);

namespace {

using Pieces = std::vector<std::string_view>;

constexpr auto kNumbers = std::to_array<std::string_view>(
    {"0", "1", "-1", "2", "3", "7", "-4", "255", "4294967296", "4611686018427387904",
     "9223372036854775807", "-9223372036854775808", "nan", "1e300", "None", "[]", "\"\""});

bool is_in_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) ||
         std::string_view("%@_.:-").find(c) != std::string_view::npos;
}

// The longest runs of such characters.
Pieces pieces_of(std::string_view text, bool (*belongs)(char)) {
  Pieces pieces;
  for (const char* at = text.begin(); (at = std::find_if(at, text.end(), belongs)) != text.end();) {
    const char* end = std::find_if_not(at, text.end(), belongs);
    pieces.emplace_back(at, end);
    at = end;
  }
  return pieces;
}

enum class Kind : uint8_t { Value, Reference, Number, Operator, Other };

Kind kind_of(std::string_view word) {
  if (word[0] == '%') return Kind::Value;
  if (word[0] == '@') return Kind::Reference;
  if (word[0] == '-' || std::isdigit(static_cast<unsigned char>(word[0]))) return Kind::Number;
  return word.find("::") == std::string_view::npos ? Kind::Other : Kind::Operator;
}

std::string mutated(std::string_view text, std::minstd_rand& random) {
  static const std::vector<const rushlight::graph::Operator*> kOperators =
      rushlight::graph::all_operators();
  const auto any_of = [&](const auto& choices) { return choices[random() % choices.size()]; };
  const bool by_lines = random() % 5 == 0;
  Pieces pieces = pieces_of(text, by_lines ? +[](char c) { return c != '\n'; } : is_in_word);
  if (pieces.empty()) return std::string(text);
  const std::string_view old = any_of(pieces);
  std::string replacement;
  if (by_lines) {
    if (random() % 3 > 0) replacement.append(any_of(pieces)).append("\n").append(old);
  } else if (kind_of(old) == Kind::Number && random() % 2 == 0) {
    replacement = any_of(kNumbers);
  } else if (kind_of(old) == Kind::Operator && random() % 2 == 0) {
    replacement = any_of(kOperators)->signature.name;
  } else {
    std::erase_if(pieces, [&](std::string_view other) { return kind_of(other) != kind_of(old); });
    replacement = any_of(pieces);
    // One more item for a list.
    if (random() % 8 == 0) replacement.append(", ").append(old);
  }
  return std::string(text).replace(old.data() - text.data(), old.size(), replacement);
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 4 == 0) return LLVMFuzzerMutate(data, size, room);
  if (random() % 3 == 0) {
    return rushlight::fuzzing::with_another_call({data, size}, random).copy(data, room);
  }
  return mutated({data, size}, random).copy(data, room);
}
