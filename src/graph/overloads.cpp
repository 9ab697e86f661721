// Chooses among an operator's overloads by the types of the arguments.
#include <algorithm>
#include <array>

#include "graph/operators.h"

namespace rushlight::graph {
namespace {

enum class Fit : uint8_t {
  Exact,
  // What an operator converts as it runs: an int for a float or an int[2], a tuple for a list.
  Widened,
  // What takes a node: a tensor for a number. Also a number for any tensor.
  Converted,
};
constexpr std::array kFits{Fit::Exact, Fit::Widened, Fit::Converted};

const Type& without_optional(const Type& type) {
  return type.is(TypeKind::Optional) ? type.part() : type;
}

class Matcher {
 public:
  Matcher(const Operator& op, Fit fit) : op_(op), fit_(fit) {}

  bool takes(const Argument& argument, const Type& given) {
    const Type& wanted = without_optional(argument.type);
    if (wanted.is_tensor()) ++(given.is_number() ? numbers_ : tensors_);
    const bool repeats = argument.fixed_length > 0 && wanted.is(TypeKind::List) && op_.tensor_op;
    if (repeats && fit_ != Fit::Exact && without_optional(given).is_number()) {
      return fits(without_optional(given), wanted.part());
    }
    return fits(given, argument.type);
  }

  // Numbers alone are for the built-in function of the same name.
  bool lacks_tensor() const { return fit_ != Fit::Converted && numbers_ > 0 && tensors_ == 0; }

  Type substituted(const Type& type) const {
    if (type.is(TypeKind::Variable)) {
      const Type* bound = binding_of(type);
      return bound ? *bound : Type();
    }
    std::vector<Type> parts = type.parts();
    for (Type& part : parts) part = substituted(part);
    return type.with_parts(std::move(parts));
  }

 private:
  const Type* binding_of(const Type& variable) const {
    for (const auto& [name, type] : bindings_) {
      if (name == variable.name()) return &type;
    }
    return nullptr;
  }

  bool fits(const Type& given, const Type& wanted) {
    if (wanted.is(TypeKind::Variable)) {
      if (const Type* bound = binding_of(wanted)) return given.is_subtype_of(*bound);
      bindings_.emplace_back(wanted.name(), given.without_facts());
      return true;
    }
    if (given.is_subtype_of(wanted)) return true;
    if (wanted.is(TypeKind::Optional)) return fits(without_optional(given), wanted.part());
    if (!wanted.parts().empty() && given.kind() == wanted.kind() &&
        given.parts().size() == wanted.parts().size()) {
      return std::equal(given.parts().begin(), given.parts().end(), wanted.parts().begin(),
                        [&](const Type& a, const Type& b) { return fits_inside(a, b); });
    }
    const bool takes_numbers =
        op_.tensor_op && (op_.tensor_op->takes_numbers || fit_ == Fit::Converted);
    if (wanted.is_tensor() && given.is_number()) return takes_numbers;
    return fit_ != Fit::Exact && converts(given, wanted);
  }

  // Nothing converts the items of a container, but a tensor operator reads ints as floats.
  bool fits_inside(const Type& given, const Type& wanted) {
    const bool is_plain = wanted.parts().empty() && !wanted.is(TypeKind::Variable);
    if (!is_plain || given.is_subtype_of(wanted)) return fits(given, wanted);
    return op_.tensor_op && given.is_number() && wanted.is_number() && fits(given, wanted);
  }

  bool converts(const Type& given, const Type& wanted) {
    switch (wanted.kind()) {
      case TypeKind::List:
        return given.is(TypeKind::Tuple) &&
               std::all_of(given.parts().begin(), given.parts().end(),
                           [&](const Type& item) { return fits_inside(item, wanted.part()); });
      case TypeKind::Device:
        return given.is(TypeKind::String);
      case TypeKind::Float:
        if (given.is(TypeKind::Int) || given.is(TypeKind::Number)) return true;
        break;
      case TypeKind::Int:
        if (given.is(TypeKind::Bool)) return true;
        if (given.is(TypeKind::Number)) return fit_ == Fit::Converted;
        break;
      case TypeKind::Bool:
        return fit_ == Fit::Converted && given.is(TypeKind::Int);
      default:
        break;
    }
    return fit_ == Fit::Converted && given.is_tensor() && wanted.is_number();
  }

  const Operator& op_;
  Fit fit_;
  int numbers_ = 0;
  int tensors_ = 0;
  std::vector<std::pair<std::string, Type>> bindings_;
};

bool fits_node(const Operator& op, const Node& node, Fit fit) {
  const std::vector<Argument>& arguments = op.signature.arguments;
  const std::vector<Value*>& inputs = node.inputs();
  if (inputs.size() > arguments.size() && !op.signature.variadic) return false;
  Matcher matcher(op, fit);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (i >= inputs.size()) {
      if (fit == Fit::Exact || !arguments[i].default_value) return false;
      continue;
    }
    // A value whose type was erased, or was never known, is checked as the node runs.
    const Type& given = inputs[i]->type;
    if (fit == Fit::Converted &&
        (given.is(TypeKind::Any) || without_optional(given).is_subtype_of(arguments[i].type))) {
      continue;
    }
    if (!matcher.takes(arguments[i], given)) return false;
  }
  return !matcher.lacks_tensor();
}

int index_of_keyword(const Signature& signature, std::string_view keyword) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kSynonyms{
      {{"input", "self"}, {"self", "input"}, {"axis", "dim"}, {"keepdims", "keepdim"}}};
  int index = signature.index_of(keyword);
  for (const auto& [synonym, name] : kSynonyms) {
    if (index < 0 && synonym == keyword) index = signature.index_of(name);
  }
  return index;
}

// One attempt to call an overload.
class Attempt {
 public:
  Attempt(const Operator& op, Fit fit) : op_(op), matcher_(op, fit), given_(arguments().size()) {}

  // Empty if the call fits.
  std::string refusal(Values positional, Span<Keyword> keywords) {
    int64_t places = 0;
    for (const Argument& argument : arguments()) places += !argument.keyword_only;
    if (spreads(positional, places)) {
      spread_ = positional.drop_first(places - 1);
      spread_at_ = places - 1;
      positional = positional.first(places);
    }
    if (positional.size() > places && !op_.signature.variadic) {
      return format_text("it takes {} positional arguments, not {}", places, positional.size());
    }
    given_.resize(std::max<size_t>(given_.size(), positional.size()));
    std::copy(positional.begin(), positional.end(), given_.begin());
    for (const Keyword& keyword : keywords) {
      const int index = index_of_keyword(op_.signature, keyword.name);
      if (index < 0) return format_text("it has no argument '{}'", keyword.name);
      if (given_[index]) return format_text("'{}' is given twice", keyword.name);
      given_[index] = keyword.value;
    }
    for (int64_t i = 0; i < std::ssize(arguments()); ++i) {
      const Argument& argument = arguments()[i];
      if (!given_[i] && !argument.default_value)
        return format_text("'{}' is missing", argument.name);
      if (given_[i] && i != spread_at_ && !matcher_.takes(argument, given_[i]->type)) {
        return format_text("'{}' must be {}, not {}", argument.name, annotation_of(argument.type),
                           annotation_of(given_[i]->type));
      }
    }
    return matcher_.lacks_tensor() ? "it needs a tensor" : "";
  }

  Node* insert(Graph& graph) {
    for (int64_t i = 0; i < std::ssize(arguments()); ++i) {
      const Argument& argument = arguments()[i];
      const Type& wanted = without_optional(argument.type);
      if (i == spread_at_) {
        given_[i] = graph.insert("prim::ListConstruct", spread_, wanted)->output();
      } else if (given_[i]) {
        given_[i] =
            converted(graph, given_[i], matcher_.substituted(wanted), argument.fixed_length);
      } else {
        const Datum& value = *argument.default_value;
        given_[i] =
            graph.insert_constant(value, value.is(DatumKind::List) ? wanted : type_of(value));
      }
    }
    Node* node = graph.insert(op_.signature.name, given_);
    for (const Argument& result : op_.signature.returns)
      node->add_output(matcher_.substituted(result.type));
    pin_overload(*node, op_);
    return node;
  }

 private:
  const std::vector<Argument>& arguments() const { return op_.signature.arguments; }

  // As in x.view(2, 3) and zeros(2, 3).
  bool spreads(Values positional, int64_t places) const {
    if (!op_.tensor_op || places < 1 || places > 2 || positional.size() < places) return false;
    const Argument& last = arguments()[places - 1];
    const Values rest = positional.drop_first(places - 1);
    return last.type.is_list_of(TypeKind::Int) && (last.fixed_length == 0 || rest.size() > 1) &&
           std::all_of(rest.begin(), rest.end(),
                       [](const Value* v) { return v->type.is(TypeKind::Int); });
  }

  static Value* converted(Graph& graph, Value* value, const Type& wanted, int fixed_length) {
    const Type& given = value->type;
    if (wanted.is(TypeKind::List) && given.is(TypeKind::Tuple)) {
      const Node* tuple = value->node();
      const std::vector<Value*> items =
          tuple->is("prim::TupleConstruct")
              ? tuple->inputs()
              : graph.insert("prim::TupleUnpack", value, given.parts())->outputs();
      return graph.insert("prim::ListConstruct", items, wanted)->output();
    }
    if (wanted.is(TypeKind::List) && given.is_number()) {
      return graph.insert("prim::ListConstruct", std::vector(fixed_length, value), wanted)
          ->output();
    }
    if (!given.is_tensor() || !wanted.is_number()) return value;
    const char* kind = wanted.is(TypeKind::Int)     ? "aten::IntImplicit"
                       : wanted.is(TypeKind::Float) ? "aten::FloatImplicit"
                                                    : "aten::ScalarImplicit";
    return graph.insert(kind, value, wanted)->output();
  }

  const Operator& op_;
  Matcher matcher_;
  std::vector<Value*> given_;
  Values spread_;
  int64_t spread_at_ = -1;
};

}  // namespace

const Operator* operator_of(const Node& node) {
  if (node.resolved) return node.resolved;
  std::vector<const Operator*> overloads = operators_named(node.kind());
  if (const Datum* pinned = node.find("overload")) {
    std::erase_if(overloads,
                  [&](const Operator* op) { return op->signature.overload != pinned->text(); });
  }
  for (const Fit fit : kFits) {
    for (const Operator* op : overloads) {
      if (fits_node(*op, node, fit)) return node.resolved = op;
    }
  }
  return nullptr;
}

void pin_overload(Node& node, const Operator& op) {
  node.resolved = nullptr;
  if (operator_of(node) != &op) node.set("overload", op.signature.overload);
  node.resolved = &op;
}

const OpDef* tensor_op_of(const Node& node) {
  const Operator* op = operator_of(node);
  return op ? op->tensor_op : nullptr;
}

Value* input_named(const Node& node, std::string_view argument) {
  const Operator* op = operator_of(node);
  const int index = op ? op->signature.index_of(argument) : -1;
  return index >= 0 && index < std::ssize(node.inputs()) ? node.input(index) : nullptr;
}

Node* insert_call(Graph& graph, std::string_view kind, Values arguments, Span<Keyword> keywords) {
  const std::vector<const Operator*> overloads = operators_named(kind);
  check<ErrorKind::NotImplemented>(!overloads.empty(), "there is no operator {}", kind);
  std::string reasons;
  for (const Fit fit : kFits) {
    for (const Operator* op : overloads) {
      Attempt attempt(*op, fit);
      const std::string reason = attempt.refusal(arguments, keywords);
      if (reason.empty()) return attempt.insert(graph);
      const bool is_out = op->tensor_op && op->tensor_op->form == Form::Out;
      if (fit == Fit::Converted && !is_out)
        reasons += format_text("\n * {}\n     {}", op->signature, reason);
    }
  }
  fail<ErrorKind::Type>("the arguments fit no overload of {}:{}", kind, reasons);
}

}  // namespace rushlight::graph
