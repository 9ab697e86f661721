// One call of a tensor operator, as its lowering sees it, and the tables of lowerings.
//
//   {"softmax.int _softmax", [](Site& s) {
//      return op("Softmax", {s.operand("self")}, {{"axis", s.axis()}});
//    }},
//
// The exporter casts each result to the dtype that the operator gave. A lowering that meets a case
// which it cannot express calls refuse(), and a composite is then exported through its
// decomposition. A lowering of an in-place operator returns the new value of its first argument.
#pragma once

#include <string_view>
#include <vector>

#include "export/onnx/symbol.h"

namespace rushlight::onnx {

class Site {
 public:
  Site(const OpDef& op, Symbols arguments, std::vector<Content> results, const Builder& builder,
       uint32_t live_probes);

  const OpDef& op() const { return op_; }
  const Builder& builder() const { return builder_; }
  int opset() const { return builder_.opset; }
  // Refuses below that opset.
  void needs_opset(int version) const;

  // Arguments go by their names in the schema. "self" is always the first one.
  const Symbols& arguments() const { return arguments_; }
  const Symbol& symbol(std::string_view name) const;
  // False for None, and for a name that the schema lacks.
  bool has(std::string_view name) const;
  const Tensor& example(std::string_view name = "self") const;
  int64_t rank(std::string_view name = "self") const;

  // A tensor or a number; null for None. Lowerings see float32 in place of bfloat16.
  Wire wire(std::string_view name = "self") const;
  // The same, in the dtype of the first result.
  Wire operand(std::string_view name = "self") const;
  // An int or an int[], as an int64 vector.
  Wire vector(std::string_view name) const;
  // Whether the argument is a constant number of that value.
  bool is(std::string_view name, double value) const;

  // For ONNX's attributes, which cannot be computed. They refuse a value that varies.
  int64_t integer(std::string_view name);
  double real(std::string_view name);
  bool flag(std::string_view name) { return has(name) && integer(name) != 0; }
  const std::string& text(std::string_view name) const;
  // With a count, a list of one item stands for that many.
  Dims ints(std::string_view name, int64_t count = 0);
  // A dimension of "self", counted from the front.
  int64_t axis(std::string_view name = "dim") { return wrap_dim(integer(name), rank()); }
  // Those of an int or an int[], sorted. None and an empty list give all.
  Dims axes(std::string_view name = "dim");

  // Whether a probe shows that this size of a tensor, or this number, varies.
  bool differs(const Content& content, int64_t dim = 0) const;
  bool is_live(int probe) const { return (live_probes_ >> probe & 1) != 0; }
  // The example's size, for a lowering that must write it out. Refuses one that varies.
  int64_t fixed_size(std::string_view name, int64_t dim);
  // Makes the exported model fail, rather than compute nonsense, unless `actual` is `expected`.
  void assume(const Wire& actual, const Term& expected);
  // The result, made to depend on what was assumed.
  Wire guarded(const Wire& result) const;

  // A list's items count as results.
  const std::vector<Content>& results() const { return results_; }
  const Tensor& result(size_t index = 0) const { return results_[index].example.tensor(); }
  DType dtype() const;
  // Set if the length of the list that the operator returns may vary: its lowering gives a
  // sequence.
  bool gives_sequence = false;

 private:
  graph::Datum fixed_value(const Content& content, std::string_view name);

  const OpDef& op_;
  Symbols arguments_;
  std::vector<Content> results_;
  Builder builder_;
  uint32_t live_probes_;
  Wire mismatch_;
};

// The tensor again, in a graph that fails unless `mismatch`, an int64 of rank 0, is zero.
Wire guarded(const Wire& tensor, const Wire& mismatch);

struct Lowering {
  Lowering(std::string_view names, Wire (*lower)(Site&)) : ops(names), single(lower) {}
  Lowering(std::string_view names, Wires (*lower)(Site&)) : ops(names), several(lower) {}

  Wires operator()(Site& site) const { return single ? Wires{single(site)} : several(site); }

  // Full names, such as "add.Tensor", with spaces between them.
  std::string_view ops;
  Wire (*single)(Site&) = nullptr;
  // A result that it cannot give is a null wire, which is refused only if the model uses it.
  Wires (*several)(Site&) = nullptr;
};

// Null if there is none.
const Lowering* find_lowering(const OpDef& op);

// One for each file of lowerings/.
Span<Lowering> attention_lowerings();
Span<Lowering> constructor_lowerings();
Span<Lowering> image_lowerings();
Span<Lowering> indexing_lowerings();
Span<Lowering> layer_lowerings();
Span<Lowering> pointwise_lowerings();
Span<Lowering> reduction_lowerings();
Span<Lowering> shape_lowerings();

}  // namespace rushlight::onnx
