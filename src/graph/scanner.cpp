#include "graph/scanner.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <limits>

#include "graph/containers.h"

namespace rushlight::graph {
namespace {

constexpr size_t kShownColumns = 60;

bool is_name_part(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return std::isalnum(byte) || c == '_' || c == '.' || byte >= 0x80;
}

template <size_t kCount>
int index_in(const std::array<std::string_view, kCount>& names, std::string_view name) {
  const auto found = std::find(names.begin(), names.end(), name);
  return found == names.end() ? -1 : static_cast<int>(found - names.begin());
}

}  // namespace

std::string as_name(std::string_view text) {
  std::string name(text.empty() ? "_" : text);
  std::replace_if(
      name.begin(), name.end(), [](char c) { return !is_name_part(c); }, '_');
  return name;
}

Scanner::Scanner(std::string_view text, const Lookup* lookup) : text_(text), lookup_(lookup) {
  if (text_.starts_with("\xEF\xBB\xBF")) text_.remove_prefix(3);
}

Scanner::Level::Level(Scanner& scanner) : depth_(scanner.depth_) {
  if (depth_ >= kMaxNesting)
    scanner.fail_here(format_text("nested more than {} deep", kMaxNesting));
  ++depth_;
}

void Scanner::skip_line() { position_ = std::min(text_.find('\n', position_), text_.size()); }

void Scanner::skip_space() {
  while (position_ < text_.size()) {
    if (text_[position_] == '#') {
      skip_line();
    } else if (std::isspace(static_cast<unsigned char>(text_[position_]))) {
      ++position_;
    } else {
      return;
    }
  }
}

bool Scanner::at_end() {
  skip_space();
  return position_ == text_.size();
}

bool Scanner::sees(std::string_view symbol) {
  skip_space();
  return text_.substr(position_).starts_with(symbol);
}

bool Scanner::sees_digit() {
  return !at_end() && std::isdigit(static_cast<unsigned char>(text_[position_]));
}

bool Scanner::accept(std::string_view symbol) {
  if (!sees(symbol)) return false;
  position_ += symbol.size();
  return true;
}

bool Scanner::accept_word(std::string_view word) {
  if (!sees(word)) return false;
  const size_t end = position_ + word.size();
  return (end == text_.size() || !is_name_part(text_[end])) && accept(word);
}

void Scanner::expect(std::string_view symbol) {
  if (!accept(symbol)) fail_here(format_text("expected '{}'", symbol));
}

void Scanner::expect_end() {
  if (!at_end()) fail_here("expected the end of the text");
}

void Scanner::fail_here(std::string_view problem) const {
  const std::string_view before = since(0);
  const size_t column = position_ - (before.rfind('\n') + 1);
  const size_t lead = std::min(column, kShownColumns);
  const std::string_view shown = text_.substr(position_ - lead, lead + kShownColumns);
  fail("line {}, column {}: {}\n{}\n{}^", std::count(before.begin(), before.end(), '\n') + 1,
       column + 1, problem, shown.substr(0, shown.find_first_of("\r\n")), std::string(lead, ' '));
}

std::string Scanner::name() {
  skip_space();
  const size_t start = position_;
  while (position_ < text_.size() && is_name_part(text_[position_])) ++position_;
  if (position_ == start) fail_here("expected a name");
  return std::string(since(start));
}

std::string Scanner::qualified_name() {
  std::string whole = name();
  while (accept("::")) whole += "::" + name();
  return whole;
}

int64_t Scanner::integer() {
  const Datum value = number();
  if (!value.is(DatumKind::Int)) fail_here("expected an integer");
  return value.integer();
}

void Scanner::list_until(std::string_view close, FunctionRef<void()> item) {
  while (!accept(close)) {
    item();
    if (!accept(",")) return expect(close);
  }
}

Type Scanner::tensor_type(std::optional<DType> dtype) {
  TensorFacts facts;
  facts.dtype = dtype;
  facts.sizes.emplace();
  const auto size = [&] { return accept("*") ? kUnknownSize : std::max(integer(), kUnknownSize); };
  list_until(")", [&] {
    if (accept("strides=[")) {
      facts.strides.emplace();
      list_until("]", [&] { facts.strides->push_back(size()); });
    } else if (accept("requires_grad=")) {
      facts.requires_grad = integer() != 0;
    } else if (accept("device=")) {
      facts.device = Device::parse(name());
      if (accept(":")) facts.device->index = static_cast<int8_t>(integer());
    } else {
      facts.sizes->push_back(size());
    }
  });
  return Type::tensor(std::move(facts));
}

Type Scanner::base_type(Argument* annotated) {
  std::vector<Type> parts;
  const auto read_part = [&] { parts.push_back(type(annotated)); };
  if (accept("(")) {
    list_until(")", read_part);
    return Type::tuple(std::move(parts));
  }
  const size_t start = position_;
  const std::string word = name();
  if (word == "Dict" || word == "Future") {
    const bool is_square = accept("[");
    if (!is_square) expect("(");
    list_until(is_square ? "]" : ")", read_part);
    if (parts.size() != (word == "Dict" ? 2 : 1)) fail_here("this has the wrong number of types");
    return word == "Dict" ? Type::dict(parts[0], parts[1]) : Type::future(parts[0]);
  }
  if (word == "NamedTuple") {
    std::string own_name = word;
    if (accept("<")) {
      own_name = name();
      expect(">");
    }
    std::vector<std::string> fields;
    expect("(");
    list_until(")", [&] {
      fields.push_back(name());
      expect(":");
      read_part();
    });
    return Type::tuple(std::move(parts), own_name, std::move(fields));
  }
  if (word == "Tensor" && !annotated && accept("(")) return tensor_type({});
  if (const int i = index_in(kPlainTypeNames, word); i >= 0) return static_cast<TypeKind>(i);
  const bool lacks_rank = word.ends_with("Tensor");
  if (const int i = index_in(kTensorTypeNames, word.substr(0, word.size() - (lacks_rank ? 6 : 0)));
      i >= 0) {
    if (!lacks_rank && accept("(")) return tensor_type(static_cast<DType>(i));
    TensorFacts facts;
    facts.dtype = static_cast<DType>(i);
    return Type::tensor(std::move(facts));
  }
  if (index_in<5>({"SymInt", "ScalarType", "Layout", "MemoryFormat", "QScheme"}, word) >= 0) {
    return TypeKind::Int;
  }
  if (word == "None") return TypeKind::None;
  if (word == "number") return TypeKind::Number;
  if (word == "Storage") return TypeKind::Any;
  if (word.starts_with(kClassPrefix)) return Type::object(word);
  if (annotated && std::islower(static_cast<unsigned char>(word[0]))) return Type::variable(word);
  position_ = start;
  fail_here(format_text("'{}' is not a known type", word));
}

// Of "(a!)" and "(a -> *)", the first letter and the mark are all that matter here.
void Scanner::alias_annotation(Argument& annotated) {
  const size_t end = text_.find(')', position_);
  if (end == std::string_view::npos || end == position_) fail_here("expected an alias annotation");
  const std::string_view annotation = text_.substr(position_, end - position_);
  annotated.alias_set = annotation[0];
  annotated.written |= annotation.find('!') != std::string_view::npos;
  position_ = end + 1;
}

Type Scanner::type(Argument* annotated) {
  const Level level(*this);
  Type read = base_type(annotated);
  // Suffixes follow without a space, which leaves the scanner at the type's very end.
  while (position_ < text_.size()) {
    const char suffix = text_[position_];
    if (suffix != '?' && suffix != '[' && (suffix != '(' || !annotated)) break;
    ++position_;
    if (suffix == '(') {
      alias_annotation(*annotated);
    } else if (suffix == '?') {
      read = Type::optional(read);
    } else {
      if (annotated && sees_digit()) annotated->fixed_length = static_cast<uint8_t>(integer());
      expect("]");
      read = Type::list(read);
    }
  }
  return read;
}

Datum Scanner::number() {
  skip_space();
  const char* first = text_.data() + position_;
  const char* last = text_.data() + text_.size();
  if (accept("nan<")) {
    const int64_t bits = integer();
    expect(">");
    return std::bit_cast<double>(bits);
  }
  double real = 0;
  int64_t whole = 0;
  const auto as_real = std::from_chars(first, last, real);
  const auto as_whole = std::from_chars(first, last, whole);
  const bool is_whole = as_whole.ptr == as_real.ptr;
  const std::errc error = is_whole ? as_whole.ec : as_real.ec;
  if (error != std::errc()) {
    fail_here(error == std::errc::invalid_argument ? "expected a value"
                                                   : "this number is out of range");
  }
  position_ += as_real.ptr - first;
  return is_whole ? Datum(whole) : Datum(real);
}

std::string Scanner::string() {
  const size_t start = position_;
  const char quote = text_[position_++];
  std::string text;
  while (position_ < text_.size() && text_[position_] != quote) {
    char c = text_[position_++];
    if (c == '\\' && position_ < text_.size()) {
      c = text_[position_++];
      if (const size_t known = std::string_view("ntrabfv").find(c);
          known != std::string_view::npos) {
        c = "\n\t\r\a\b\f\v"[known];
      } else if (c >= '0' && c <= '7') {
        uint8_t byte = 0;
        const std::string_view digits = text_.substr(--position_, 3);
        position_ += std::from_chars(digits.begin(), digits.end(), byte, 8).ptr - digits.begin();
        c = static_cast<char>(byte);
      }
    }
    text += c;
  }
  if (position_++ < text_.size()) return text;
  position_ = start;
  fail_here("this string does not end");
}

// A dict, or {1.5}, which is a tensor of rank 0.
Datum Scanner::braces() {
  auto dict = make_ref<Dict>();
  Tensor single;
  list_until("}", [&] {
    Datum key = literal();
    if (key.is_number() && dict->size() == 0 && sees("}")) {
      single = allocate({}, {key.scalar().exact_dtype(), DeviceType::CPU});
      key.scalar().store(single.bytes(), single.dtype());
      return;
    }
    expect(":");
    dict->set(std::move(key), literal());
  });
  return single.defined() ? Datum(single) : Datum(dict);
}

Data Scanner::literals_until(std::string_view close) {
  Data items;
  list_until(close, [&] { items.push_back(literal()); });
  return items;
}

Datum Scanner::literal() {
  const Level level(*this);
  if (sees("\"") || sees("'")) return string();
  if (accept("[")) return Datum::list(literals_until("]"));
  if (accept("(")) return Datum::tuple(literals_until(")"));
  if (accept("{")) return braces();
  if (accept_word("None")) return {};
  if (accept_word("True")) return true;
  if (accept_word("False")) return false;
  if (lookup_ && accept("@")) return (*lookup_)(integer());
  if (sees("<")) fail_here("this value was left out when the graph was printed");
  const bool is_device = accept("device(");
  if (is_device || accept("complex(")) {
    const Data parts = literals_until(")");
    if (parts.size() != (is_device ? 1 : 2)) fail_here("this has the wrong number of values");
    if (is_device) return parts[0].device();
    return Scalar(Complex128(parts[0].real(), parts[1].real()));
  }
  if (accept("annotate(")) {
    position_ = std::min(text_.find("], ", position_), text_.size());
    expect("], ");
    Datum value = literal();
    expect(")");
    return value;
  }
  return number();
}

}  // namespace rushlight::graph
