// Lowerings of the operators that read and write at indices.
#include <algorithm>

#include "export/onnx/lowerings/common.h"
#include "export/onnx/quantized.h"

namespace rushlight::onnx {
namespace {

Wire indices_of(const Site& s, std::string_view name) { return s.wire(name).cast(DType::Int64); }

bool is_mask(const Symbol& index) {
  return index.example.is_tensor() && index.example.tensor().dtype() <= DType::UInt8;
}

Wire true_positions(const Wire& tensor) { return op("NonZero", {tensor.cast(DType::Bool)}); }

// The tensors of x[i, :, j], as GatherND and ScatterND want them.
struct Picks {
  explicit Picks(const Site& s) : rank(s.rank()) {
    if (!s.symbol("indices").is_container) refuse("the number of indices must be fixed");
    int64_t dim = 0;
    for (const SymbolPtr& index : s.symbol("indices").items) {
      if (index->example.is_none()) {
        ++dim;
        continue;
      }
      const Wire wire = wire_of(*index, s.builder());
      const int64_t index_rank = index->example.tensor().dim();
      if (is_mask(*index) && index_rank == 0) refuse("ONNX cannot index by a mask of rank 0");
      for (int64_t d = 0; d < (is_mask(*index) ? index_rank : 1); ++d) {
        indices.push_back(is_mask(*index) ? true_positions(wire).gather(0, d)
                                          : wire.cast(DType::Int64));
        dims.push_back(dim++);
      }
      picked_rank = std::max<int64_t>(picked_rank, is_mask(*index) ? 1 : index_rank);
    }
    if (dims.empty()) refuse("it has no indices");
  }

  // Of the shape that the indices broadcast to, with one more dimension for the coordinates.
  Wire coordinates() const {
    Wire all = indices[0];
    for (size_t i = 1; i < indices.size(); ++i) all = all + indices[i];
    Terms columns;
    for (const Wire& index : indices) {
      columns.emplace_back((indices.size() > 1 ? index.expand(all.shape()) : index).unsqueeze(-1));
    }
    return join(columns, -1);
  }

  int64_t result_rank() const { return rank - dims.size() + picked_rank; }

  // The order that takes the result's dimensions to those of GatherND, which has the picked first.
  Dims picked_first() const {
    const int64_t place = dims.back() - dims[0] + 1 == dims.size() ? dims[0] : 0;
    return order_with_front(dims_from(place, place + picked_rank), result_rank());
  }

  int64_t rank;
  Dims dims;
  Wires indices;
  int64_t picked_rank = 0;
};

Wire index(Site& s) {
  const Picks picks(s);
  if (picks.dims.size() == 1) return s.wire().gather(picks.dims[0], picks.indices[0]);
  const Wire source = s.wire().transpose(order_with_front(picks.dims, s.rank()));
  return op("GatherND", {source, picks.coordinates()})
      .transpose(inverse_order(picks.picked_first()));
}

Wire index_put(Site& s) {
  const Symbols& indices = s.symbol("indices").items;
  const bool accumulates = s.flag("accumulate");
  if (indices.size() == 1 && is_mask(*indices[0]) && s.rank("values") == 0) {
    const int64_t mask_rank = indices[0]->example.tensor().dim();
    const Wire mask = wire_of(*indices[0], s.builder()).cast(DType::Bool);
    const Wire values = accumulates ? s.wire() + s.operand("values") : s.operand("values");
    return choose(mask.unsqueeze(dims_from(mask_rank, s.rank())), values, s.wire());
  }
  const Picks picks(s);
  const Dims order = order_with_front(picks.dims, s.rank());
  const Wire target = s.wire().transpose(order);
  const Wire coordinates = picks.coordinates();
  const int64_t missing = picks.result_rank() - s.rank("values");
  const Wire given = s.operand("values");
  const Wire values =
      (missing >= 0 ? given.unsqueeze(all_dims(missing)) : given.squeeze(all_dims(-missing)))
          .transpose(picks.picked_first())
          .expand(join({coordinates.sizes(0, -1), target.sizes(picks.dims.size())}));
  if (accumulates) s.needs_opset(16);
  const Attributes attributes = accumulates ? Attributes{{"reduction", "add"}} : Attributes();
  return op("ScatterND", {target, coordinates, values}, attributes).transpose(inverse_order(order));
}

Wire element_indices(const Site& s) {
  return s.rank("index") == 0 ? indices_of(s, "index").flat() : indices_of(s, "index");
}

// ONNX wants exactly as many values as indices.
Wire scattered_values(const Site& s) {
  const Wire shape = s.wire("index").shape();
  if (s.rank("index") == 0)
    return s.operand(s.has("value") ? "value" : "src").flat().slice(0, 0, 1);
  if (s.has("value")) return s.operand("value").expand(shape);
  const Wire source = s.operand("src");
  if (shape.constant() && source.shape().constant() &&
      s.example("index").sizes() == s.example("src").sizes()) {
    return source;
  }
  return op("Slice", {source, int64s(Dims(s.rank("src"), 0)), shape});
}

Wire scatter_elements(Site& s, const Wire& target, const Wire& values,
                      std::string_view reduction = {}) {
  Attributes attributes{{"axis", s.axis()}};
  if (!reduction.empty()) {
    s.needs_opset(reduction == "add" || reduction == "mul" ? 16 : 18);
    attributes.push_back({"reduction", std::string(reduction)});
  }
  return op("ScatterElements", {target, element_indices(s), values}, attributes);
}

Wire scatter_reduce(Site& s) {
  const std::string& how = s.text("reduce");
  const bool multiplies = how == "prod" || how == "multiply";
  const std::string_view reduction = multiplies      ? "mul"
                                     : how == "amax" ? "max"
                                     : how == "amin" ? "min"
                                                     : "add";
  const Wire values = scattered_values(s);
  const auto spread = [&](const Scalar& value) { return filled(values.shape(), value, s.dtype()); };
  const bool includes_self = !s.has("include_self") || s.flag("include_self");
  const Scalar neutral = how == "amax"   ? lowest_of(s.dtype())
                         : how == "amin" ? highest_of(s.dtype())
                                         : Scalar(multiplies ? 1 : 0);
  const Wire start = includes_self ? s.wire() : scatter_elements(s, s.wire(), spread(neutral));
  const Wire total = scatter_elements(s, start, values, reduction);
  if (how != "mean") return total;
  const Wire own = filled(s.wire().shape(), includes_self ? 1 : 0, s.dtype());
  const Wire counts = op("Max", {scatter_elements(s, own, spread(1), "add"), 1});
  return is_floating(s.dtype()) ? total / counts : (total - op("Mod", {total, counts})) / counts;
}

Wire masked_scatter(Site& s) {
  const Wire mask = s.wire("mask").cast(DType::Bool).expand(s.wire().shape());
  const Wire target = s.wire().expand(mask.shape());
  const Wire positions = true_positions(mask.flat()).squeeze(0);
  const Wire values = s.wire("source").flat().slice(0, 0, positions.shape());
  return op("ScatterElements", {target.flat(), positions, values}).reshape(mask.shape());
}

Wire one_hot(Site& s) {
  const Wire classes = s.is("num_classes", -1) ? s.wire().flat().reduce("ReduceMax", 0, true) + 1
                                               : s.vector("num_classes");
  return equals(s.wire().unsqueeze(-1), counting(classes));
}

// The rows of a bag are added to it by index, so only the first result can be had.
Wires embedding_bag(Site& s) {
  s.needs_opset(s.integer("mode") == 2 ? 18 : 16);
  const Wire indices = indices_of(s, "indices");
  const Wire offsets = indices_of(s, "offsets");
  const Wire weight = s.wire("weight");
  const Wire steps = counting(indices.shape());
  const Wire marks = op("ScatterElements",
                        {filled(indices.shape() + 1, 0, DType::Int64), offsets,
                         filled(offsets.shape(), 1, DType::Int64)},
                        {{"reduction", "add"}});
  // One more bag, which is dropped, takes the padding and what follows the last offset.
  const Wire count = offsets.shape() - (s.flag("include_last_offset") ? 1 : 0);
  Wire bags = op("CumSum", {marks, 0}).gather(0, steps) - 1;
  if (s.has("padding_idx") &&
      (s.op().schema.name == "embedding_bag" || s.integer("padding_idx") >= 0)) {
    bags = choose(equals(indices, op("Mod", {s.wire("padding_idx"), weight.size(0)})), count, bags);
  }
  const Wire rows =
      affine(weight.gather(0, indices), along(s.operand("per_sample_weights"), 0, 2), {});
  const auto collected = [&](const Wire& values, const Scalar& start, const char* reduction) {
    return op("ScatterND",
              {filled(join({count + 1, values.size(1)}), start, s.dtype()), bags.unsqueeze(1),
               values},
              {{"reduction", reduction}})
        .slice(0, 0, -1);
  };
  const Wire sizes = collected(filled(join({indices.shape(), 1}), 1, s.dtype()), 0, "add");
  if (s.integer("mode") == 2) return {choose(sizes > 0, collected(rows, -kInfinity, "max"), 0)};
  const Wire sums = collected(rows, 0, "add");
  return {s.integer("mode") == 0 ? sums : sums / op("Max", {sizes, 1})};
}

}  // namespace

Span<Lowering> indexing_lowerings() {
  static const std::vector<Lowering> table{
      {"index.Tensor", index},
      {"index_put index_put_", index_put},
      {"index_select",
       [](Site& s) { return s.wire().gather(s.axis(), indices_of(s, "index").flat()); }},
      {"take", [](Site& s) { return s.wire().flat().gather(0, indices_of(s, "index")); }},
      {"gather",
       [](Site& s) {
         const Wire x = s.rank() == 0 ? s.wire().flat() : s.wire();
         const Wire gathered = op("GatherElements", {x, element_indices(s)}, {{"axis", s.axis()}});
         return s.rank("index") == 0 ? gathered.item() : gathered;
       }},
      {"scatter.src scatter.value",
       [](Site& s) { return scatter_elements(s, s.wire(), scattered_values(s)); }},
      {"scatter_add",
       [](Site& s) { return scatter_elements(s, s.wire(), scattered_values(s), "add"); }},
      {"scatter_reduce.two scatter.reduce scatter.value_reduce", scatter_reduce},
      {"nonzero argwhere",
       [](Site& s) {
         if (s.rank() > 0) return true_positions(s.wire()).transpose({1, 0});
         return true_positions(s.wire().flat()).transpose({1, 0}).slice(1, 0, 0);
       }},
      {"where",
       [](Site& s) {
         const Wire positions = true_positions(s.rank() == 0 ? s.wire().flat() : s.wire());
         Wires rows;
         for (size_t d = 0; d < s.results().size(); ++d) rows.push_back(positions.gather(0, d));
         return rows;
       }},
      {"masked_select",
       [](Site& s) {
         const Wire x = s.wire().expand(s.wire("mask").shape());
         return op("Compress", {x.flat(), s.wire("mask").expand(x.shape()).flat()});
       }},
      {"masked_scatter", masked_scatter},
      {"embedding",
       [](Site& s) {
         const bool is_packed = s.example("weight").is_quantized() && !s.symbol("weight").wire;
         return is_packed ? quantized_rows(s.example("weight"), s.wire("indices"))
                          : s.wire("weight").gather(0, s.wire("indices"));
       }},
      {"embedding_bag _embedding_bag", embedding_bag},
      {"one_hot", one_hot},
  };
  return table;
}

}  // namespace rushlight::onnx
