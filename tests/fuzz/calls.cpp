#include "calls.h"

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "graph/operators.h"

namespace rushlight::fuzzing {
namespace {

using graph::Operator;
using graph::Type;
using graph::TypeKind;
using Text = std::string_view;

constexpr auto kSizes = std::to_array<Text>({"[2, 3]", "[3]", "[]", "[0, 3]", "[1, 2, 4, 4]"});
constexpr auto kInts = std::to_array<Text>({"0", "0", "1", "1", "2", "3", "4", "-1", "-2", "6",
                                            "9223372036854775807", "-9223372036854775808"});
constexpr auto kFloats = std::to_array<Text>({"0.", "0.5", "2.", "-1.", "nan", "inf", "1e300"});
constexpr auto kStrings = std::to_array<Text>({"", "a", "a b", "{}", ".2f", "é", "\x80", "meta"});
constexpr auto kItems = std::to_array(
    {TypeKind::Int, TypeKind::Float, TypeKind::String, TypeKind::Tensor, TypeKind::Bool});

class CallWriter {
 public:
  CallWriter(Text before, std::minstd_rand& random) : random_(random), item_(any_of(kItems)) {
    for (size_t at = 0; (at = before.find(" : ", at + 1)) != Text::npos;) {
      const size_t name = before.rfind('%', at);
      if (name == Text::npos) continue;
      Text type = before.substr(at + 3, 40);
      for (const Text end : {" =", ", %", ",\n", "):"}) type = type.substr(0, type.find(end));
      if (type.starts_with("Float(")) type = "Tensor";
      values_[std::string(type)].emplace_back(before.substr(name, at - name));
    }
  }

  std::string call(const graph::Signature& signature) {
    std::string inputs, outputs;
    for (const graph::Argument& argument : signature.arguments) {
      if (argument.default_value && one_in(3)) break;
      add(inputs, value_of(concrete(argument.type)));
    }
    for (const graph::Argument& result : signature.returns) {
      // Under the name of an earlier value, it takes over that one's later uses.
      const std::string type = to_text(concrete(result.type));
      const bool hides = values_.contains(type) && !one_in(3);
      add(outputs, format_text("{} : {}", hides ? any_of(values_[type]) : new_name(), type));
    }
    return lines_ + format_text("  {} = {}({})\n", outputs, signature.name, inputs);
  }

 private:
  template <class Choices>
  typename Choices::value_type any_of(const Choices& choices) {
    return choices[random_() % choices.size()];
  }
  bool one_in(unsigned count) { return random_() % count == 0; }
  std::string new_name() { return format_text("%v{}", random_() % 100'000); }
  static void add(std::string& list, const std::string& item) {
    list += (list.empty() ? "" : ", ") + item;
  }

  Type concrete(const Type& type) const {
    if (type.is(TypeKind::Variable)) return item_;
    std::vector<Type> parts;
    for (const Type& part : type.parts()) parts.push_back(concrete(part));
    return parts.empty() ? type : type.with_parts(std::move(parts));
  }

  std::string defined(const Type& type, const std::string& node) {
    std::string name = new_name();
    lines_ += format_text("  {} : {} = {}\n", name, type, node);
    return name;
  }
  std::string constant(const Type& type, Text value) {
    return defined(type, format_text("prim::Constant[value={}]()", value));
  }
  std::string constructed(const Type& type, Text kind, unsigned repeats) {
    std::string inputs;
    while (repeats-- > 0) {
      for (const Type& part : type.parts()) add(inputs, value_of(part));
    }
    return defined(type, format_text("prim::{}Construct({})", kind, inputs));
  }

  std::string value_of(const Type& type) {
    const auto earlier = values_.find(to_text(type));
    if (earlier != values_.end() && !one_in(type.is_tensor() ? 6 : 2)) {
      return any_of(earlier->second);
    }
    switch (type.kind()) {
      case TypeKind::Tensor:
        return defined(type,
                       "aten::rand(" + constant(Type::list(TypeKind::Int), any_of(kSizes)) + ")");
      case TypeKind::Bool:
        return constant(type, one_in(2) ? "0" : "1");
      case TypeKind::Int:
        return constant(type, any_of(kInts));
      case TypeKind::Float:
        return constant(type, any_of(kFloats));
      case TypeKind::String:
        return constant(type, format_text("\"{}\"", any_of(kStrings)));
      case TypeKind::Device:
        return constant(type, one_in(2) ? "\"cpu\"" : "\"meta\"");
      case TypeKind::Number:
        return value_of(one_in(2) ? TypeKind::Int : TypeKind::Float);
      case TypeKind::Any:
        return value_of(one_in(2) ? item_ : Type::list(item_));
      case TypeKind::Optional:
        return value_of(one_in(2) ? type.part() : TypeKind::None);
      case TypeKind::List:
        return constructed(type, "List", random_() % 4);
      case TypeKind::Dict:
        return constructed(type, "Dict", random_() % 3);
      case TypeKind::Tuple:
        return constructed(type, "Tuple", 1);
      default:
        return defined(TypeKind::None, "prim::Constant()");
    }
  }

  std::minstd_rand& random_;
  // What each of the signature's type variables stands for.
  Type item_;
  std::map<std::string, std::vector<std::string>> values_;
  std::string lines_;
};

}  // namespace

std::string with_another_call(Text text, std::minstd_rand& random) {
  static const std::vector<const Operator*> kOperators = graph::all_operators();
  const Operator* op = kOperators[random() % kOperators.size()];
  // The sweep of awkward arguments covers the tensor operators, but not the built-in functions.
  if (!op->builtin) op = kOperators[random() % kOperators.size()];
  const size_t start = random() % (text.size() + 1);
  const size_t end = std::min(text.find("\n  %", start), text.find("\n  return", start));
  if (end == Text::npos) return std::string(text);
  const Text before = text.substr(0, end + 1);
  const size_t graph = before.rfind("graph(");
  CallWriter writer(before.substr(graph == Text::npos ? 0 : graph), random);
  return std::string(text).insert(end + 1, writer.call(op->signature));
}

}  // namespace rushlight::fuzzing
