#include "graph/type.h"

#include <algorithm>
#include <utility>

#include "graph/ir.h"
#include "graph/scanner.h"

namespace rushlight::graph {

struct Type::Details {
  std::vector<Type> parts = {};
  std::string name = {};
  std::vector<std::string> fields = {};
  TensorFacts facts = {};
  int depth = 0;
};

namespace {

std::string joined(const std::vector<Type>& types, std::string (*text)(const Type&)) {
  std::string all;
  for (const Type& type : types) all += (all.empty() ? "" : ", ") + text(type);
  return all;
}

std::string sizes_text(Ints sizes) {
  std::string text;
  for (const int64_t size : sizes) {
    text += (text.empty() ? "" : ", ") + (size == kUnknownSize ? "*" : std::to_string(size));
  }
  return text;
}

std::string tensor_text(const TensorFacts& facts) {
  const std::string name(facts.dtype ? kTensorTypeNames[static_cast<int>(*facts.dtype)] : "");
  if (!facts.sizes) return name + "Tensor";
  std::string text = sizes_text(*facts.sizes);
  const auto add = [&](const std::string& part) { text += (text.empty() ? "" : ", ") + part; };
  if (facts.strides && !facts.strides->empty()) add("strides=[" + sizes_text(*facts.strides) + "]");
  if (facts.requires_grad) add(format_text("requires_grad={}", int{*facts.requires_grad}));
  if (facts.device) add(format_text("device={}", *facts.device));
  return format_text("{}({})", facts.dtype ? name : "Tensor", text);
}

std::string named_tuple_text(const Type& type) {
  std::string text;
  for (size_t i = 0; i < type.fields().size(); ++i) {
    text += format_text("{}{} : {}", i > 0 ? ", " : "", type.fields()[i], type.parts()[i]);
  }
  return format_text("NamedTuple<{}>({})", type.name(), text);
}

TensorFacts common_facts(const TensorFacts& a, const TensorFacts& b) {
  TensorFacts both;
  if (a.dtype == b.dtype) both.dtype = a.dtype;
  if (a.requires_grad == b.requires_grad) both.requires_grad = a.requires_grad;
  if (a.device == b.device) both.device = a.device;
  if (a.sizes && b.sizes && a.sizes->size() == b.sizes->size()) {
    both.sizes = a.sizes;
    for (int64_t d = 0; d < a.sizes->size(); ++d) {
      if ((*a.sizes)[d] != (*b.sizes)[d]) (*both.sizes)[d] = kUnknownSize;
    }
  }
  return both;
}

}  // namespace

Type::Type(TypeKind kind, Details details) : kind_(kind) {
  for (const Type& part : details.parts) {
    details.depth = std::max(details.depth, 1 + (part.details_ ? part.details_->depth : 0));
  }
  check(details.depth <= kMaxNesting, "a type cannot be nested more than {} deep", kMaxNesting);
  details_ = std::make_shared<const Details>(std::move(details));
}

Type Type::tensor(TensorFacts facts) { return {TypeKind::Tensor, {.facts = std::move(facts)}}; }

Type Type::like(const Tensor& example) {
  TensorFacts facts{
      example.dtype(), example.sizes(), {}, example.requires_grad(), example.device()};
  if (!example.is_sparse()) facts.strides = example.strides();
  return tensor(std::move(facts));
}

Type Type::list(Type item) { return {TypeKind::List, {.parts = {std::move(item)}}}; }
Type Type::future(Type item) { return {TypeKind::Future, {.parts = {std::move(item)}}}; }

Type Type::optional(Type item) {
  if (item.is(TypeKind::Optional) || item.is(TypeKind::None) || item.is(TypeKind::Any)) return item;
  return {TypeKind::Optional, {.parts = {std::move(item)}}};
}

Type Type::dict(Type key, Type value) {
  return {TypeKind::Dict, {.parts = {std::move(key), std::move(value)}}};
}

Type Type::tuple(std::vector<Type> items, std::string name, std::vector<std::string> fields) {
  check(fields.empty() || fields.size() == items.size(),
        "a tuple of {} items cannot have {} fields", items.size(), fields.size());
  for (std::string& field : fields) field = as_name(field);
  name = fields.empty() ? "" : as_name(name);
  return {TypeKind::Tuple, {std::move(items), std::move(name), std::move(fields)}};
}

Type Type::object(std::string name) {
  if (!name.starts_with(kClassPrefix)) name.insert(0, kClassPrefix);
  return {TypeKind::Object, {.name = as_name(name)}};
}

Type Type::variable(std::string name) { return {TypeKind::Variable, {.name = std::move(name)}}; }

#define RUSHLIGHT_DETAIL(field)                               \
  const decltype(Type::Details::field)& Type::field() const { \
    static const decltype(Details::field) kNothing;           \
    return details_ ? details_->field : kNothing;             \
  }
RUSHLIGHT_DETAIL(parts)
RUSHLIGHT_DETAIL(name)
RUSHLIGHT_DETAIL(fields)
RUSHLIGHT_DETAIL(facts)
#undef RUSHLIGHT_DETAIL

const Type& Type::part(int64_t index) const {
  check(index >= 0 && index < std::ssize(parts()), "a type has no part {}", index);
  return parts()[index];
}

Type Type::with_parts(std::vector<Type> new_parts) const {
  if (is(TypeKind::Tuple)) return tuple(std::move(new_parts), name(), fields());
  check(new_parts.size() == parts().size(), "{} cannot have {} parts", *this, new_parts.size());
  if (is(TypeKind::Optional)) return optional(new_parts[0]);
  return parts().empty() ? *this : Type(kind_, {.parts = std::move(new_parts)});
}

Type Type::without_facts() const {
  if (is_tensor()) return TypeKind::Tensor;
  std::vector<Type> plain = parts();
  for (Type& part : plain) part = part.without_facts();
  return with_parts(std::move(plain));
}

bool Type::operator==(const Type& other) const {
  return kind_ == other.kind_ &&
         (details_ == other.details_ || (name() == other.name() && parts() == other.parts()));
}

bool Type::is_subtype_of(const Type& other) const {
  if (other.is(TypeKind::Any) || (other.is(TypeKind::Number) && is_number())) return true;
  if (other.is(TypeKind::Optional)) {
    return is(TypeKind::None) ||
           (is(TypeKind::Optional) ? part() : *this).is_subtype_of(other.part());
  }
  if (kind_ != other.kind_ || (!is(TypeKind::Tuple) && !is(TypeKind::Future)))
    return *this == other;
  const auto fits = [](const Type& ours, const Type& theirs) { return ours.is_subtype_of(theirs); };
  return (other.fields().empty() || fields() == other.fields()) &&
         std::equal(parts().begin(), parts().end(), other.parts().begin(), other.parts().end(),
                    fits);
}

std::optional<Type> unify(const Type& a, const Type& b) {
  if (a.is_tensor() && b.is_tensor()) return Type::tensor(common_facts(a.facts(), b.facts()));
  if (a.is_subtype_of(b)) return b.without_facts();
  if (b.is_subtype_of(a)) return a.without_facts();
  if (a.is(TypeKind::None)) return Type::optional(b);
  if (b.is(TypeKind::None)) return Type::optional(a);
  if (a.is(TypeKind::Optional) || b.is(TypeKind::Optional)) {
    const std::optional<Type> item =
        unify(a.is(TypeKind::Optional) ? a.part() : a, b.is(TypeKind::Optional) ? b.part() : b);
    return item ? std::optional(Type::optional(*item)) : std::nullopt;
  }
  if (!a.is(TypeKind::Tuple) || !b.is(TypeKind::Tuple) || a.parts().size() != b.parts().size()) {
    return std::nullopt;
  }
  std::vector<Type> items;
  for (size_t i = 0; i < a.parts().size(); ++i) {
    const std::optional<Type> item = unify(a.parts()[i], b.parts()[i]);
    if (!item) return std::nullopt;
    items.push_back(*item);
  }
  return a.fields() == b.fields() ? a.with_parts(std::move(items)) : Type::tuple(std::move(items));
}

std::string to_text(const Type& type) {
  switch (type.kind()) {
    case TypeKind::Tensor:
      return tensor_text(type.facts());
    case TypeKind::List:
      return to_text(type.part()) + "[]";
    case TypeKind::Optional:
      return to_text(type.part()) + "?";
    case TypeKind::Tuple:
      if (!type.fields().empty()) return named_tuple_text(type);
      return "(" + joined(type.parts(), to_text) + ")";
    case TypeKind::Dict:
      return "Dict(" + joined(type.parts(), to_text) + ")";
    case TypeKind::Future:
      return "Future[" + to_text(type.part()) + "]";
    case TypeKind::Object:
    case TypeKind::Variable:
      return type.name();
    default:
      return std::string(kPlainTypeNames[static_cast<int>(type.kind())]);
  }
}

std::string annotation_of(const Type& type) {
  const auto generic = [&](const char* name) {
    return format_text("{}[{}]", name,
                       type.parts().empty() ? "()" : joined(type.parts(), annotation_of));
  };
  switch (type.kind()) {
    case TypeKind::Tensor:
      return "Tensor";
    case TypeKind::Number:
      return "number";
    case TypeKind::List:
      return generic("List");
    case TypeKind::Optional:
      return generic("Optional");
    case TypeKind::Tuple:
      return type.fields().empty() ? generic("Tuple") : type.name();
    case TypeKind::Dict:
      return generic("Dict");
    case TypeKind::Future:
      return generic("Future");
    default:
      return to_text(type);
  }
}

}  // namespace rushlight::graph
