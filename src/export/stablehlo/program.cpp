#include "export/stablehlo/program.h"

#include <array>
#include <cmath>
#include <cstring>
#include <deque>

#include "export/stablehlo/arrays.h"
#include "ops/walk.h"

namespace rushlight::stablehlo {
namespace {

std::string element_text(Element element) {
  constexpr std::array<std::string_view, kDTypeCount> kNames{
      "i1",  "i8",   "i8",  "i16", "i32",          "i64",
      "f16", "bf16", "f32", "f64", "complex<f32>", "complex<f64>"};
  return (element.is_unsigned ? "u" : "") + std::string(kNames[static_cast<int>(element.dtype)]);
}

void append_hex(std::string& text, char byte) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  text += kDigits[static_cast<uint8_t>(byte) / 16];
  text += kDigits[static_cast<uint8_t>(byte) % 16];
}

std::string number_text(const Tensor& one, bool is_unsigned) {
  const Scalar value = Scalar::load(one.bytes(), one.dtype());
  if (one.dtype() == DType::Bool) return value.to<bool>() ? "true" : "false";
  if (is_unsigned) {
    uint64_t bits = 0;
    std::memcpy(&bits, one.bytes(), one.itemsize());
    return std::to_string(bits);
  }
  if (!value.is_inexact()) return std::to_string(value.to<int64_t>());
  if (!std::isfinite(value.to<double>())) {
    std::string text = "0x";
    for (int64_t i = one.itemsize(); i-- > 0;) append_hex(text, one.bytes()[i]);
    return text;
  }
  // MLIR wants a point in every float.
  std::string text = rushlight::to_text(value.to<double>());
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

class Printer {
 public:
  explicit Printer(const Program& program) : program_(program) {}

  std::string module() && {
    const Region& main = program_.main;
    text_ = "module @rushlight {\n  func.func @main(";
    parameters(main.parameters);
    text_ += ") -> ";
    types(main.results);
    text_ += " {\n";
    body(main, "func.return", 2);
    return std::move(text_.append("  }\n}\n"));
  }

 private:
  void each(const std::vector<int>& values, FunctionRef<std::string(int)> describe) {
    for (size_t i = 0; i < values.size(); ++i) text_ += (i > 0 ? ", " : "") + describe(values[i]);
  }
  void names(const std::vector<int>& values) {
    each(values, [](int value) { return format_text("%v{}", value); });
  }
  void parameters(const std::vector<int>& values) {
    each(values, [&](int value) { return format_text("%v{}: {}", value, program_.shapes[value]); });
  }
  void types(const std::vector<int>& values) {
    text_ += '(';
    each(values, [&](int value) { return to_text(program_.shapes[value]); });
    text_ += ')';
  }
  void indent(int depth) { text_.append(2 * static_cast<size_t>(depth), ' '); }

  void constant(const Tensor& values, const Shape& shape) {
    text_ += " {value = dense<";
    if (values.numel() == 1 && !is_complex(values.dtype())) {
      text_ += number_text(values, shape.element.is_unsigned);
    } else if (values.numel() > 0) {
      text_ += "\"0x";
      for (const char byte : std::string_view(values.bytes(), values.numel() * values.itemsize())) {
        append_hex(text_, byte);
      }
      text_ += '"';
    }
    text_ += "> : " + to_text(shape) + "}";
  }

  void instruction(const Instruction& it, int depth) {
    indent(depth);
    names(it.results);
    text_ += (it.name.starts_with("chlo.") ? " = \"" : " = \"stablehlo.") + it.name + "\"(";
    names(it.operands);
    text_ += ')';
    for (const Region& region : it.regions) {
      text_ += &region == it.regions.data() ? " ({\n" : ", {\n";
      indent(depth);
      text_ += "^bb0(";
      parameters(region.parameters);
      text_ += "):\n";
      body(region, "stablehlo.return", depth + 1);
      indent(depth);
      text_ += &region == &it.regions.back() ? "})" : "}";
    }
    if (it.constant.defined()) constant(it.constant, program_.shapes[it.results[0]]);
    if (!it.attributes.empty()) text_ += " {" + it.attributes + "}";
    text_ += " : ";
    types(it.operands);
    text_ += " -> ";
    types(it.results);
    text_ += '\n';
  }

  void body(const Region& region, std::string_view terminator, int depth) {
    for (const Instruction& it : region.body) instruction(it, depth);
    indent(depth);
    text_ += format_text("\"{}\"(", terminator);
    names(region.results);
    text_ += ") : ";
    types(region.results);
    text_ += " -> ()\n";
  }

  const Program& program_;
  std::string text_;
};

void drop_unneeded(Region& region, std::vector<bool>& needed) {
  for (const int value : region.results) needed[value] = true;
  std::vector<Instruction> kept;
  for (auto it = region.body.rbegin(); it != region.body.rend(); ++it) {
    if (std::ranges::none_of(it->results, [&](int value) { return needed[value]; })) continue;
    for (const int value : it->operands) needed[value] = true;
    for (Region& inner : it->regions) drop_unneeded(inner, needed);
    kept.push_back(std::move(*it));
  }
  std::reverse(kept.begin(), kept.end());
  region.body = std::move(kept);
}

std::vector<int> ids_of(Span<Array> values, const Builder* builder) {
  std::vector<int> ids;
  for (const Array& value : values) {
    check(&value.builder() == builder, "the operands come from different builders");
    ids.push_back(value.id());
  }
  return ids;
}

}  // namespace

std::string to_text(const Shape& shape) {
  std::string text = "tensor<";
  for (const int64_t size : shape.sizes) text += std::to_string(size) + 'x';
  return text + element_text(shape.element) + '>';
}

std::vector<Shape> Program::shapes_of(const std::vector<int>& values) const {
  std::vector<Shape> found;
  found.reserve(values.size());
  for (const int value : values) found.push_back(shapes[value]);
  return found;
}

std::string to_text(const Program& program) { return Printer(program).module(); }

struct Builder::State {
  // A deque, so that a reference to a value's shape stays valid.
  std::deque<Shape> shapes;
  // The regions that are being built, outermost first.
  std::vector<Region> open{1};
};

Builder& Array::builder() const {
  check(defined(), "an operand is missing");
  return *builder_;
}

const Shape& Array::shape() const { return builder().state_->shapes[id_]; }

int64_t Array::size(int64_t d) const { return dim() == 0 ? 1 : sizes()[wrap_dim(d, dim())]; }

Builder::Builder() : state_(std::make_unique<State>()) {}
Builder::~Builder() = default;

Array Builder::parameter(const Shape& shape) {
  product(shape.sizes);
  state_->shapes.push_back(shape);
  return {this, static_cast<int>(state_->shapes.size() - 1)};
}

Arrays Builder::add(Instruction instruction, Span<Array> operands, Span<Shape> results) {
  instruction.operands = ids_of(operands, this);
  Arrays values;
  for (const Shape& shape : results) values.push_back(parameter(shape));
  instruction.results = ids_of(values, this);
  state_->open.back().body.push_back(std::move(instruction));
  return values;
}

Array Builder::constant(const Tensor& values, bool is_unsigned) {
  // How MLIR packs a run of bools depends on its version.
  const bool as_bytes = values.dtype() == DType::Bool && values.numel() > 1;
  Instruction instruction("constant");
  instruction.constant = allocate(values.sizes(), {as_bytes ? DType::UInt8 : values.dtype(), {}});
  copy_elements(instruction.constant, values);
  const Shape shape{values.sizes(), {instruction.constant.dtype(), is_unsigned}};
  const Array result = add(std::move(instruction), {}, shape)[0];
  return as_bytes ? cast(result, DType::Bool) : result;
}

Array Builder::scalar(const Scalar& value, Element element) {
  Instruction instruction("constant");
  instruction.constant = allocate({}, {element.dtype, Device()});
  const bool wraps = element.is_unsigned && value.is_inexact();
  (wraps ? Scalar(value.to<int64_t>()) : value).store(instruction.constant.bytes(), element.dtype);
  return add(std::move(instruction), {}, Shape{{}, element})[0];
}

Array Builder::full(Ints sizes, const Scalar& value, Element element) {
  return expand(scalar(value, element), sizes);
}

Array Builder::iota(Ints sizes, int64_t dim, Element element) {
  if (sizes.empty()) return scalar(0, element);
  dim = wrap_dim(dim, sizes.size());
  Instruction instruction("iota", format_text("iota_dimension = {} : i64", dim), {{dim}});
  return add(std::move(instruction), {}, Shape{sizes, element})[0];
}

Region Builder::region(Span<Shape> parameters, Body body) {
  Arrays inputs;
  for (const Shape& shape : parameters) inputs.push_back(parameter(shape));
  std::vector<Region>& open = state_->open;
  open.emplace_back().parameters = ids_of(inputs, this);
  try {
    std::vector<int> results = ids_of(body(inputs), this);
    Region built = std::move(open.back());
    built.results = std::move(results);
    open.pop_back();
    return built;
  } catch (...) {
    open.pop_back();
    throw;
  }
}

Arrays Builder::copy_region(const Program& from, const Region& region, Span<Array> inputs,
                            Arrays& values) {
  const auto mapped = [&](const std::vector<int>& ids) {
    Arrays found;
    found.reserve(ids.size());
    for (const int id : ids) found.push_back(values[id]);
    return found;
  };
  for (int64_t i = 0; i < inputs.size(); ++i) values[region.parameters[i]] = inputs[i];
  for (const Instruction& original : region.body) {
    Instruction copy(original.name, original.attributes, original.numbers);
    copy.constant = original.constant;
    for (const Region& inner : original.regions) {
      copy.regions.push_back(this->region(from.shapes_of(inner.parameters), [&](const Arrays& in) {
        return copy_region(from, inner, in, values);
      }));
    }
    const Arrays results =
        add(std::move(copy), mapped(original.operands), from.shapes_of(original.results));
    for (size_t i = 0; i < results.size(); ++i) values[original.results[i]] = results[i];
  }
  return mapped(region.results);
}

Arrays Builder::inline_call(const Program& callee, Span<Array> inputs) {
  check_inputs(callee.shapes_of(callee.main.parameters), shapes_of(inputs));
  Arrays values(callee.shapes.size());
  return copy_region(callee, callee.main, inputs, values);
}

Program Builder::finish(Span<Array> parameters, Span<Array> results) const {
  Program program{{state_->shapes.begin(), state_->shapes.end()}, state_->open.front()};
  program.main.parameters = ids_of(parameters, this);
  program.main.results = ids_of(results, this);
  std::vector<bool> needed(program.shapes.size());
  drop_unneeded(program.main, needed);
  return program;
}

void check_inputs(Span<Shape> expected, Span<Shape> given) {
  check(expected.size() == given.size(), "the computation takes {} inputs, but got {}",
        expected.size(), given.size());
  for (int64_t i = 0; i < given.size(); ++i) {
    check(expected[i] == given[i], "input {} of the computation must be {}, but is {}", i,
          expected[i], given[i]);
  }
}

}  // namespace rushlight::stablehlo
