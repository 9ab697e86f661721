// Lowerings of views, and of the operators that join, repeat and move elements.
#include <algorithm>

#include "export/onnx/lowerings/common.h"

namespace rushlight::onnx {
namespace {

Wire swapped(const Site& s, int64_t a, int64_t b) {
  Dims order = all_dims(s.rank());
  if (s.rank() > 0) std::swap(order[wrap_dim(a, s.rank())], order[wrap_dim(b, s.rank())]);
  return s.wire().transpose(order);
}

// With the dimensions from `first` up to `end` replaced.
Wire reshaped_part(const Wire& x, int64_t first, int64_t end, const Term& middle) {
  Terms sizes;
  if (first > 0) sizes.emplace_back(x.sizes(0, first));
  sizes.push_back(middle);
  if (end < x.rank()) sizes.emplace_back(x.sizes(end));
  return x.reshape(join(sizes));
}

Wire flatten(Site& s) {
  const Wire x = s.wire();
  const int64_t first = s.axis("start_dim");
  const int64_t end = s.axis("end_dim") + 1;
  if (first == 0 && end >= s.rank()) return x.flat();
  if (end == first + 1) return x;
  if (first == 1 && end == s.rank()) return op("Flatten", {x});
  // A -1 would say nothing where another size is zero.
  return reshaped_part(x, first, end, x.sizes(first, end).reduce("ReduceProd", 0, true));
}

Wire squeeze(Site& s) {
  Dims dropped;
  const bool over_none = s.has("dim") && s.ints("dim").empty();
  for (const int64_t d : over_none || s.rank() == 0 ? Dims() : s.axes()) {
    const bool is_one = s.example().size(d) == 1;
    if (s.differs(s.symbol("self"), d)) {
      if (is_one) {
        refuse(
            "dimension {} is dynamic, so whether it is dropped would depend on the input: "
            "name the dimensions to drop",
            d);
      }
      warn(format_text(
          "the exported squeeze keeps the dynamic dimension {} even when its size is 1", d));
    }
    if (is_one) dropped.push_back(d);
  }
  return s.wire().squeeze(dropped);
}

Wire expand(Site& s) {
  const Symbol& sizes = s.symbol("size");
  // ONNX broadcasts both ways, so it says 1 for "as it is".
  Terms wanted;
  for (const SymbolPtr& size : sizes.items) {
    const Wire one = vector_of(*size, s.builder());
    wanted.emplace_back(size->example.integer() < 0 ? op("Abs", {one}) : one);
  }
  return s.wire().expand(wanted.empty() ? s.vector("size") : join(wanted));
}

Wire slice(Site& s) {
  const Term start = s.has("start") ? Term(s.vector("start")) : Term(0);
  const Term end = s.has("end") ? Term(s.vector("end")) : Term(kEnd);
  if (!s.is("step", 1)) return s.wire().slice(s.axis(), start, end, s.vector("step"));
  const bool takes_all = (!s.has("start") || s.is("start", 0)) &&
                         (!s.has("end") || s.is("end", static_cast<double>(kEnd)));
  return takes_all ? s.wire() : s.wire().slice(s.axis(), start, end);
}

Wire narrow(Site& s) {
  const Wire x = s.wire();
  Wire start = s.wire("start").cast(DType::Int64).reshape(int64s(1));
  if (!s.symbol("start").is_constant || !s.symbol("start").example.is_number() ||
      s.integer("start") < 0) {
    start = choose(start < 0, start + x.size(s.axis()), start);
  }
  return x.slice(s.axis(), start, start + s.vector("length"));
}

// Split fails by itself if the lengths do not add up.
Wires split_into(Site& s, const Term& lengths) {
  const std::vector<DType> dtypes(s.results().size(), s.wire().dtype());
  return ops("Split", {s.wire(), lengths}, dtypes, {{"axis", s.axis()}});
}

// All parts but the last have that length.
Wires split_evenly(Site& s, const Wire& length, bool is_constant) {
  const int64_t axis = s.axis();
  if (s.gives_sequence) return {op("SplitToSequence", {s.wire(), length.item()}, {{"axis", axis}})};
  const int64_t count = std::ssize(s.results());
  if (is_constant && !s.differs(s.symbol("self"), axis)) {
    Dims lengths;
    for (int64_t i = 0; i < count; ++i) lengths.push_back(s.result(i).size(axis));
    return split_into(s, int64s(lengths));
  }
  const Wire size = s.wire().size(axis);
  s.assume(((size + length - 1) / length).item(), count);
  Terms lengths(count - 1, length);
  lengths.emplace_back(size - length * (count - 1));
  return split_into(s, join(lengths));
}

Wires unbind(Site& s) {
  if (s.gives_sequence) {
    return {op("SplitToSequence", {s.wire()}, {{"axis", s.axis()}, {"keepdims", 0}})};
  }
  if (s.results().empty()) return {};
  Wires parts = split_into(s, int64s(Dims(std::ssize(s.results()), 1)));
  for (Wire& part : parts) part = part.squeeze(s.axis());
  return parts;
}

Wire concatenate(Site& s) {
  const bool stacks = s.op().schema.name == "stack";
  const int64_t rank = s.result().dim();
  const int64_t axis = wrap_dim(s.integer("dim"), rank);
  if (!s.symbol("tensors").is_container) {
    return op("ConcatFromSequence", {s.wire("tensors")}, {{"axis", axis}, {"new_axis", stacks}});
  }
  Terms parts;
  for (const SymbolPtr& item : s.symbol("tensors").items) {
    const Wire part = wire_of(*item, s.builder()).cast(s.dtype());
    // cat skips an empty vector among tensors of any rank.
    if (stacks || item->example.tensor().dim() == rank) {
      parts.emplace_back(stacks ? part.unsqueeze(axis) : part);
    }
  }
  return join(parts, axis);
}

Wire diagonal(Site& s) {
  const int64_t offset = s.integer("offset");
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  const Dims pair{s.axis("dim1"), s.axis("dim2")};
  const Wire x = s.wire();
  const Wire length = op("Max", {op("Min", {x.size(pair[0]) - row, x.size(pair[1]) - column}), 0});
  const Wire steps = counting(length).unsqueeze(1);
  const Wire picked = op("GatherND", {x.transpose(order_with_front(pair, s.rank())),
                                      join({steps + row, steps + column}, 1)});
  return picked.transpose(order_moving(0, s.rank() - 2, s.rank() - 1));
}

Wire embed_diagonal(Site& s) {
  const int64_t offset = s.integer("offset");
  const int64_t rank = s.rank() + 1;
  const Wire padding = filled(join({s.wire().sizes(0, -1), std::abs(offset)}), 0, s.dtype());
  const Wire rows = offset >= 0 ? join({s.wire(), padding}, -1) : join({padding, s.wire()}, -1);
  const Wire steps = counting(rows.size(-1));
  const Wire matrices = choose(equals(steps - steps.unsqueeze(1), offset), rows.unsqueeze(-1), 0);
  const Dims pair{wrap_dim(s.integer("dim1"), rank), wrap_dim(s.integer("dim2"), rank)};
  const Dims order = order_with_front(pair, rank);
  return matrices.transpose(inverse_order(joined(Ints(order).drop_first(2), pair)));
}

Wire triangle(Site& s) {
  const bool is_upper = s.op().schema.name == "triu";
  const Wire x = s.wire();
  const Wire diagonal = s.wire("diagonal");
  if (s.opset() >= 14) return op("Trilu", {x, diagonal}, {{"upper", is_upper}});
  const Wire below = lower_triangle(x.size(-2), x.size(-1), is_upper ? diagonal - 1 : diagonal);
  return is_upper ? choose(below, 0, x) : choose(below, x, 0);
}

Wire windows(Site& s) {
  const int64_t axis = s.axis("dimension");
  if (s.rank() == 0) return s.wire().expand(s.vector("size"));
  const Wire starts =
      op("Range", {0, (s.wire().size(axis) - s.vector("size") + 1).item(), s.wire("step")});
  return s.wire()
      .gather(axis, starts.unsqueeze(1) + counting(s.vector("size")))
      .transpose(order_moving(axis + 1, s.rank(), s.rank() + 1));
}

Wire roll(Site& s) {
  const Dims dims = s.ints("dims");
  const Wire shifts = s.vector("shifts");
  Wire x = dims.empty() ? s.wire().flat() : s.wire();
  for (int64_t i = 0; i < std::max<int64_t>(dims.size(), 1); ++i) {
    const int64_t axis = dims.empty() ? 0 : wrap_dim(dims[i], s.rank());
    const Wire size = dims.empty() ? x.shape() : s.wire().size(axis);
    const Wire cut = size - op("Mod", {shifts.slice(0, i, i + 1), op("Max", {size, 1})});
    x = join({x.slice(axis, cut, kEnd), x.slice(axis, 0, cut)}, axis);
  }
  return dims.empty() ? x.reshape(s.wire().shape()) : x;
}

// For each element of the result, the element of the input that it repeats.
Wire repeated_positions(const Wire& counts) {
  const Wire ends = op("CumSum", {counts, 0});
  const Wire steps = counting(counts.reduce("ReduceSum", 0, true));
  return (steps.unsqueeze(1) >= ends).cast(DType::Int64).reduce("ReduceSum", 1);
}

Wire repeat_interleave(Site& s) {
  const Wire x = s.has("dim") ? s.wire() : s.wire().flat();
  const int64_t axis = s.has("dim") ? s.axis() : 0;
  const Wire counts = s.wire("repeats").cast(DType::Int64);
  if (s.rank("repeats") > 0) return x.gather(axis, repeated_positions(counts.expand(x.size(axis))));
  return x.gather(axis, counting(x.size(axis) * counts) / op("Max", {counts, 1}));
}

}  // namespace

Span<Lowering> shape_lowerings() {
  static const std::vector<Lowering> table{
      {"view", [](Site& s) { return s.wire().reshape(s.vector("size")); }},
      {"reshape", [](Site& s) { return s.wire().reshape(s.vector("shape")); }},
      {"view_as reshape_as", [](Site& s) { return s.wire().reshape(s.wire("other").shape()); }},
      {"ravel", [](Site& s) { return s.wire().flat(); }},
      {"flatten.using_ints", flatten},
      {"unflatten.int",
       [](Site& s) { return reshaped_part(s.wire(), s.axis(), s.axis() + 1, s.vector("sizes")); }},
      {"squeeze squeeze.dim squeeze.dims", squeeze},
      {"unsqueeze",
       [](Site& s) { return s.wire().unsqueeze(wrap_dim(s.integer("dim"), s.rank() + 1)); }},
      {"transpose.int", [](Site& s) { return swapped(s, s.integer("dim0"), s.integer("dim1")); }},
      {"swapaxes", [](Site& s) { return swapped(s, s.integer("axis0"), s.integer("axis1")); }},
      {"t", [](Site& s) { return swapped(s, 0, -1); }},
      {"permute", [](Site& s) { return s.wire().transpose(wrap_dims(s.ints("dims"), s.rank())); }},
      {"expand broadcast_to", expand},
      {"expand_as", [](Site& s) { return s.wire().expand(s.wire("other").shape()); }},
      {"broadcast_tensors",
       [](Site& s) {
         Wires tensors;
         for (const SymbolPtr& item : s.symbol("tensors").items) {
           tensors.push_back(wire_of(*item, s.builder()));
         }
         Wires results = tensors;
         for (Wire& result : results) {
           for (const Wire& other : tensors) {
             if (other.value() != result.value()) result = result.expand(other.shape());
           }
         }
         return results;
       }},

      {"select.int", [](Site& s) { return s.wire().gather(s.axis(), s.wire("index")); }},
      {"slice.Tensor", slice},
      {"narrow narrow.Tensor", narrow},
      {"split_with_sizes", [](Site& s) { return split_into(s, s.vector("split_sizes")); }},
      {"split.sizes", [](Site& s) { return split_into(s, s.vector("split_size")); }},
      {"split.Tensor",
       [](Site& s) {
         return split_evenly(s, s.vector("split_size"), s.symbol("split_size").is_constant);
       }},
      {"chunk",
       [](Site& s) {
         const Wire length =
             (s.wire().size(s.axis()) + s.vector("chunks") - 1) / s.vector("chunks");
         return split_evenly(s, length, s.symbol("chunks").is_constant);
       }},
      {"unbind.int", unbind},
      {"diagonal", diagonal},
      {"unfold", windows},

      {"cat stack", concatenate},
      {"diag_embed", embed_diagonal},
      {"tril triu", triangle},
      {"flip",
       [](Site& s) {
         Wire x = s.wire();
         for (const int64_t d : s.ints("dims")) x = x.slice(d, -1, -kEnd, -1);
         return x;
       }},
      {"roll", roll},
      {"repeat tile",
       [](Site& s) {
         const Wire given = s.vector(s.has("dims") ? "dims" : "repeats");
         const int64_t count = std::ssize(s.symbol(s.has("dims") ? "dims" : "repeats").items);
         const int64_t rank = s.result().dim();
         const Wire repeats = count < rank ? join({int64s(Dims(rank - count, 1)), given}) : given;
         const Wire x = s.wire().unsqueeze(all_dims(rank - s.rank()));
         return rank == 0 ? x : op("Tile", {x, repeats});
       }},
      {"repeat_interleave.Tensor",
       [](Site& s) { return repeated_positions(s.wire().cast(DType::Int64)); }},
      {"repeat_interleave.self_int repeat_interleave.self_Tensor", repeat_interleave},
  };
  return table;
}

}  // namespace rushlight::onnx
