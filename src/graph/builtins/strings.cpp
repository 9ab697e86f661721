// Python's operations on strings. Positions count code points; case and classes are ASCII's.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>

#include "graph/builtins/tables.h"
#include "ops/ops.h"

namespace rushlight::graph {
namespace {

using Text = std::string_view;

constexpr Text kSpaces = " \t\n\r\v\f";
constexpr size_t kAbsent = Text::npos;
// A file may ask for any width or precision.
constexpr size_t kMostSpecDigits = 6;

bool begins_character(char byte) { return (byte & 0xC0) != 0x80; }
int64_t length_of(Text text) { return std::count_if(text.begin(), text.end(), begins_character); }

std::vector<Text> characters_of(Text text) {
  std::vector<Text> characters;
  for (size_t start = 0, end = 1; start < text.size(); start = end++) {
    while (end < text.size() && !begins_character(text[end])) ++end;
    characters.push_back(text.substr(start, end - start));
  }
  return characters;
}

Datum list_of(const std::vector<Text>& texts) {
  Data items;
  items.reserve(texts.size());
  for (const Text text : texts) items.emplace_back(std::string(text));
  return Datum::list(std::move(items));
}

std::string repeated(Text text, int64_t times) {
  const int64_t size = checked_mul(std::ssize(text), std::max<int64_t>(times, 0));
  std::string all;
  check<ErrorKind::OutOfMemory>(static_cast<size_t>(size) < all.max_size(),
                                "a string cannot have {} bytes", size);
  all.reserve(size);
  while (std::ssize(all) < size) all += text;
  return all;
}

void character_at(Call& call) {
  const std::vector<Text> characters = characters_of(call[0].text());
  call.give(std::string(characters[position_of(call[1].integer(), std::ssize(characters))]));
}

std::string sliced(Text text, const Datum& start, const Datum& end, const Datum& step) {
  const std::vector<Text> characters = characters_of(text);
  const Slice slice(std::ssize(characters), start, end, step);
  std::string picked;
  for (int64_t i = 0; i < slice.count; ++i) picked += characters[slice.first + i * slice.step];
  return picked;
}

// The part that a method's `start` and `end`, its third and fourth inputs, select.
std::string window_of(const Call& call) { return sliced(call[0].text(), call[2], call[3], 1); }

template <bool kFromEnd, bool kRaises>
void find(Call& call) {
  const std::string window = window_of(call);
  const size_t found = kFromEnd ? window.rfind(call[1].text()) : window.find(call[1].text());
  check<ErrorKind::Value>(!kRaises || found != kAbsent, "substring not found");
  if (found == kAbsent) return call.give(-1);
  const Slice slice(length_of(call[0].text()), call[2], call[3], 1);
  call.give(slice.first + length_of(Text(window).substr(0, found)));
}

// A negative limit is none.
std::vector<Text> split_at(Text text, Text separator, int64_t limit) {
  check<ErrorKind::Value>(!separator.empty(), "empty separator");
  std::vector<Text> parts;
  for (size_t at = 0; limit != 0 && (at = text.find(separator)) != kAbsent; limit -= limit > 0) {
    parts.push_back(text.substr(0, at));
    text.remove_prefix(at + separator.size());
  }
  parts.push_back(text);
  return parts;
}

std::vector<Text> split_at_spaces(Text text, int64_t limit) {
  std::vector<Text> parts;
  for (size_t at = 0; (at = text.find_first_not_of(kSpaces)) != kAbsent; limit -= limit > 0) {
    text.remove_prefix(at);
    parts.push_back(text.substr(0, limit == 0 ? kAbsent : text.find_first_of(kSpaces)));
    text.remove_prefix(parts.back().size());
  }
  return parts;
}

std::string reversed(Text text) { return {text.rbegin(), text.rend()}; }

void split(Call& call) {
  const std::string& text = call[0].text();
  call.give(list_of(call[1].is_none() ? split_at_spaces(text, call[2].integer())
                                      : split_at(text, call[1].text(), call[2].integer())));
}

void split_from_end(Call& call) {
  const std::string text = reversed(call[0].text());
  const std::vector<Text> parts = call[1].is_none()
                                      ? split_at_spaces(text, call[2].integer())
                                      : split_at(text, reversed(call[1].text()), call[2].integer());
  Data items;
  for (auto part = parts.rbegin(); part != parts.rend(); ++part)
    items.emplace_back(reversed(*part));
  call.give(Datum::list(std::move(items)));
}

void split_lines(Call& call) {
  std::vector<Text> lines;
  for (Text text = call[0].text(); !text.empty();) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const size_t next = std::min(end + (text.substr(end, 2) == "\r\n" ? 2 : 1), text.size());
    lines.push_back(text.substr(0, call[1].boolean() ? next : end));
    text.remove_prefix(next);
  }
  call.give(list_of(lines));
}

template <bool kFromEnd>
void partition(Call& call) {
  const Text text = call[0].text();
  const Text separator = call[1].text();
  check<ErrorKind::Value>(!separator.empty(), "empty separator");
  const size_t found = kFromEnd ? text.rfind(separator) : text.find(separator);
  const size_t start = found != kAbsent ? found : kFromEnd ? 0 : text.size();
  const size_t size = found != kAbsent ? separator.size() : 0;
  call.give_all({std::string(text.substr(0, start)), std::string(text.substr(start, size)),
                 std::string(text.substr(start + size))});
}

void count(Call& call) {
  const std::string window = window_of(call);
  const std::string& sought = call[1].text();
  call.give(sought.empty() ? length_of(window) + 1 : std::ssize(split_at(window, sought, -1)) - 1);
}

void join(Call& call) {
  std::string joined;
  const Data& items = call[1].items();
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) joined += call[0].text();
    joined += items[i].text();
  }
  call.give(std::move(joined));
}

void replace(Call& call) {
  const std::string& old = call[1].text();
  int64_t limit = call[3].integer();
  std::vector<Text> parts =
      old.empty() ? characters_of(call[0].text()) : split_at(call[0].text(), old, limit);
  if (old.empty()) {
    parts.insert(parts.begin(), Text());
    parts.emplace_back();
  }
  std::string replaced(parts[0]);
  for (size_t i = 1; i<parts.size(); ++i, limit -= limit> 0) {
    if (limit != 0) replaced += call[2].text();
    replaced += parts[i];
  }
  call.give(std::move(replaced));
}

template <bool kLeft, bool kRight>
void strip(Call& call) {
  const Text unwanted = call[1].is_none() ? kSpaces : Text(call[1].text());
  Text text = call[0].text();
  const std::vector<Text> characters = characters_of(text);
  const auto strips = [&](Text character) {
    return !text.empty() && unwanted.find(character) != kAbsent;
  };
  for (auto at = characters.begin(); kLeft && at != characters.end() && strips(*at); ++at) {
    text.remove_prefix(at->size());
  }
  for (auto at = characters.rbegin(); kRight && at != characters.rend() && strips(*at); ++at) {
    text.remove_suffix(at->size());
  }
  call.give(std::string(text));
}

enum class Side : uint8_t { Left, Middle, Right };

template <Side kSide>
void justify(Call& call) {
  const std::string& filler = call[2].text();
  check<ErrorKind::Type>(length_of(filler) == 1, "the fill must be one character");
  const int64_t width = std::max<int64_t>(call[1].integer(), 0);
  const int64_t spare = std::max<int64_t>(width - length_of(call[0].text()), 0);
  int64_t before = kSide == Side::Left ? 0 : spare;
  if (kSide == Side::Middle) before = spare / 2 + (spare & width & 1);
  call.give(repeated(filler, before) + call[0].text() + repeated(filler, spare - before));
}

void fill_with_zeros(Call& call) {
  std::string text = call[0].text();
  const bool is_signed = text.starts_with('-') || text.starts_with('+');
  const int64_t width = std::max<int64_t>(call[1].integer(), 0);
  call.give(text.insert(is_signed, repeated("0", width - length_of(text))));
}

bool is_lower(char byte) { return byte >= 'a' && byte <= 'z'; }
bool is_upper(char byte) { return byte >= 'A' && byte <= 'Z'; }
bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool is_alpha(char byte) { return is_lower(byte) || is_upper(byte); }
bool is_alphanumeric(char byte) { return is_alpha(byte) || is_digit(byte); }
bool is_space(char byte) { return kSpaces.find(byte) != kAbsent; }

template <bool (*kHolds)(char)>
void is_all(Call& call) {
  const std::string& text = call[0].text();
  call.give(!text.empty() && std::all_of(text.begin(), text.end(), kHolds));
}

template <bool (*kWanted)(char), bool (*kOther)(char)>
void is_in_case(Call& call) {
  const std::string& text = call[0].text();
  call.give(std::any_of(text.begin(), text.end(), kWanted) &&
            std::none_of(text.begin(), text.end(), kOther));
}

// `capitalises` is asked of each letter, with the text before it.
void recase(Call& call, bool (*capitalises)(Text before, char letter)) {
  const Text original = call[0].text();
  std::string text(original);
  for (size_t i = 0; i < text.size(); ++i) {
    if (!is_alpha(text[i])) continue;
    text[i] = static_cast<char>(capitalises(original.substr(0, i), text[i]) ? text[i] & ~0x20
                                                                            : text[i] | 0x20);
  }
  call.give(std::move(text));
}

void code_point(Call& call) {
  const std::string& text = call[0].text();
  check<ErrorKind::Type>(length_of(text) == 1 && text.size() <= 4, "ord() needs one character");
  int64_t code = static_cast<uint8_t>(text[0]) & (text.size() == 1 ? 0x7F : 0x7F >> text.size());
  for (size_t i = 1; i < text.size(); ++i) code = code << 6 | (text[i] & 0x3F);
  call.give(code);
}

void character_coded(Call& call) {
  const int64_t code = call[0].integer();
  check<ErrorKind::Value>(code >= 0 && code < 0x110000 && (code < 0xD800 || code > 0xDFFF),
                          "no character has the code {}", code);
  const int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  std::string text(
      1, static_cast<char>((following ? 0xFF80 >> following : 0) | code >> 6 * following));
  for (int i = following - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
  call.give(std::move(text));
}

template <class Number>
void parse_number(Call& call) {
  const std::vector<Text> words = split_at_spaces(call[0].text(), -1);
  Text text = words.size() == 1 ? words[0] : Text();
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail<ErrorKind::Value>("cannot read a number from {}", repr_of(call[0]));
  }
  call.give(number);
}

// TorchScript's `format`, whose only field is {}.
void fill_fields(Call& call) {
  const std::vector<Text> parts = split_at(call[0].text(), "{}", -1);
  check<ErrorKind::Index>(std::ssize(parts) <= call.size(), "too few arguments for the format");
  std::string text(parts[0]);
  for (int64_t i = 1; i < std::ssize(parts); ++i) (text += to_text(call[i])) += parts[i];
  call.give(std::move(text));
}

// fmt's specifications are Python's, but for a percentage and an int shown as a float.
void format_value(Call& call) {
  std::string spec = call[1].text();
  const Datum value = call[0].is_tensor() ? Datum(item(call[0].tensor())) : call[0];
  const bool is_percentage = spec.ends_with('%');
  if (is_percentage) spec.back() = 'f';
  const bool is_real =
      value.is(DatumKind::Float) || (!spec.empty() && Text("eEfFgG").find(spec.back()) != kAbsent);
  const std::string pattern = "{:" + spec + "}";
  const auto digits = static_cast<size_t>(std::count_if(spec.begin(), spec.end(), is_digit));
  try {
    if (digits > kMostSpecDigits || spec.find_first_of("{}") != kAbsent)
      throw fmt::format_error("too long");
    if (!value.is_number()) return call.give(fmt::format(fmt::runtime(pattern), to_text(value)));
    if (!is_real) return call.give(fmt::format(fmt::runtime(pattern), value.integer()));
    call.give(fmt::format(fmt::runtime(pattern), value.real() * (is_percentage ? 100 : 1)) +
              (is_percentage ? "%" : ""));
  } catch (const fmt::format_error&) {
    fail<ErrorKind::Value>("cannot format {} as {}", repr_of(value), repr_of(call[1]));
  }
}

template <class Compare>
void compare(Call& call) {
  call.give(Compare()(call[0].text(), call[1].text()));
}

#define RUSHLIGHT_WINDOW "(str self, str part, int? start=None, int? end=None)"

const auto kStrings = std::to_array<Builtin>({
    {"aten::len.str(str self) -> int", [](Call& call) { call.give(length_of(call[0].text())); }},
    {"aten::__getitem__.str(str self, int index) -> str", character_at},
    {"aten::slice.str(str self, int? start=None, int? end=None, int step=1) -> str",
     [](Call& call) { call.give(sliced(call[0].text(), call[1], call[2], call[3])); }},
    {"aten::list.str(str self) -> str[]",
     [](Call& call) { call.give(list_of(characters_of(call[0].text()))); }},
    {"aten::add.str(str a, str b) -> str",
     [](Call& call) { call.give(call[0].text() + call[1].text()); }},
    {"aten::mul.str(str self, int times) -> str",
     [](Call& call) { call.give(repeated(call[0].text(), call[1].integer())); }},
    {"aten::eq.str(str a, str b) -> bool", compare<std::equal_to<>>},
    {"aten::ne.str(str a, str b) -> bool", compare<std::not_equal_to<>>},
    {"aten::lt.str(str a, str b) -> bool", compare<std::less<>>},
    {"aten::le.str(str a, str b) -> bool", compare<std::less_equal<>>},
    {"aten::gt.str(str a, str b) -> bool", compare<std::greater<>>},
    {"aten::ge.str(str a, str b) -> bool", compare<std::greater_equal<>>},

    {"aten::__contains__.str(str self, str part) -> bool",
     [](Call& call) { call.give(call[0].text().find(call[1].text()) != kAbsent); }},
    {"aten::find" RUSHLIGHT_WINDOW " -> int", find<false, false>},
    {"aten::rfind" RUSHLIGHT_WINDOW " -> int", find<true, false>},
    {"aten::index.str" RUSHLIGHT_WINDOW " -> int", find<false, true>},
    {"aten::rindex" RUSHLIGHT_WINDOW " -> int", find<true, true>},
    {"aten::count.str" RUSHLIGHT_WINDOW " -> int", count},
    {"aten::startswith" RUSHLIGHT_WINDOW " -> bool",
     [](Call& call) { call.give(window_of(call).starts_with(call[1].text())); }},
    {"aten::endswith" RUSHLIGHT_WINDOW " -> bool",
     [](Call& call) { call.give(window_of(call).ends_with(call[1].text())); }},

    {"aten::split.str(str self, str? sep=None, int maxsplit=-1) -> str[]", split},
    {"aten::rsplit(str self, str? sep=None, int maxsplit=-1) -> str[]", split_from_end},
    {"aten::splitlines(str self, bool keepends=False) -> str[]", split_lines},
    {"aten::partition(str self, str sep) -> (str, str, str)", partition<false>},
    {"aten::rpartition(str self, str sep) -> (str, str, str)", partition<true>},
    {"aten::join(str self, str[] items) -> str", join},
    {"aten::replace(str self, str old, str new, int count=-1) -> str", replace},
    {"aten::strip(str self, str? chars=None) -> str", strip<true, true>},
    {"aten::lstrip(str self, str? chars=None) -> str", strip<true, false>},
    {"aten::rstrip(str self, str? chars=None) -> str", strip<false, true>},
    {"aten::ljust(str self, int width, str fillchar=' ') -> str", justify<Side::Left>},
    {"aten::center(str self, int width, str fillchar=' ') -> str", justify<Side::Middle>},
    {"aten::rjust(str self, int width, str fillchar=' ') -> str", justify<Side::Right>},
    {"aten::zfill(str self, int width) -> str", fill_with_zeros},

    {"aten::upper(str self) -> str",
     [](Call& call) { recase(call, [](Text, char) { return true; }); }},
    {"aten::lower(str self) -> str",
     [](Call& call) { recase(call, [](Text, char) { return false; }); }},
    {"aten::swapcase(str self) -> str",
     [](Call& call) { recase(call, [](Text, char letter) { return is_lower(letter); }); }},
    {"aten::capitalize(str self) -> str",
     [](Call& call) { recase(call, [](Text before, char) { return before.empty(); }); }},
    {"aten::title(str self) -> str",
     [](Call& call) {
       recase(call, [](Text before, char) { return before.empty() || !is_alpha(before.back()); });
     }},
    {"aten::isalpha(str self) -> bool", is_all<is_alpha>},
    {"aten::isalnum(str self) -> bool", is_all<is_alphanumeric>},
    {"aten::isdigit(str self) -> bool", is_all<is_digit>},
    {"aten::isdecimal(str self) -> bool", is_all<is_digit>},
    {"aten::isnumeric(str self) -> bool", is_all<is_digit>},
    {"aten::isspace(str self) -> bool", is_all<is_space>},
    {"aten::islower(str self) -> bool", is_in_case<is_lower, is_upper>},
    {"aten::isupper(str self) -> bool", is_in_case<is_upper, is_lower>},

    {"aten::ord(str character) -> int", code_point},
    {"aten::chr(int code) -> str", character_coded},
    {"aten::Int.str(str a) -> int", parse_number<int64_t>},
    {"aten::Float.str(str a) -> float", parse_number<double>},
    {"aten::str(Any value) -> str", [](Call& call) { call.give(to_text(call[0])); }},
    {"prim::repr(Any value) -> str", [](Call& call) { call.give(repr_of(call[0])); }},
    {"aten::format(str self, ...) -> str", fill_fields},
    {"prim::format_value(Any value, str spec) -> str", format_value},
    {"aten::warn(str message, int stacklevel=2) -> ()", [](Call& call) { warn(call[0].text()); },
     true},
});

}  // namespace

Span<Builtin> string_builtins() { return kStrings; }

}  // namespace rushlight::graph
