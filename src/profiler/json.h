// The pieces of JSON that the trace writers share.
#pragma once

#include <string>
#include <string_view>

namespace rushlight::profiler {

// `text` is UTF-8.
inline std::string json_string(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    if (static_cast<unsigned char>(c) < ' ') {
      quoted += {'\\', 'u', '0', '0', kDigits[c >> 4], kDigits[c & 15]};
    } else {
      quoted += c;
    }
  }
  return quoted + '"';
}

// `text_of` gives the JSON of one item.
template <class Items, class TextOf>
std::string json_list(const Items& items, const TextOf& text_of) {
  std::string text = "[";
  for (const auto& item : items) text.append(text.size() > 1 ? ", " : "").append(text_of(item));
  return text + "]";
}

}  // namespace rushlight::profiler
