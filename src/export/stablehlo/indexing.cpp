// Lowerings of indexing, scattering, table look-ups, searches and histograms.
#include "export/stablehlo/lowering.h"

namespace rushlight::stablehlo {
namespace {

bool is_mask(const Tensor& index) { return index.defined() && index.dtype() <= DType::UInt8; }
bool has_no_mask(Args args) { return std::ranges::none_of(args[1].tensors(), is_mask); }

// One value for all that a lone mask chooses needs no count of them.
bool can_put(Args args) {
  const auto is_given = [](const Tensor& index) { return index.defined(); };
  return has_no_mask(args) ||
         (std::ranges::count_if(args[1].tensors(), is_given) == 1 && args[2].tensor().numel() == 1);
}

Array as_line(Array x) { return x.dim() == 0 ? flatten(x) : x; }

// Indices that are not side by side have no one place to go, and so come first.
Places chosen_by(const Call& call) {
  Places places;
  const Arrays& indices = call.arrays[1];
  for (int64_t d = 0; d < std::ssize(indices); ++d) {
    if (!indices[d].defined()) continue;
    places.dims.push_back(d);
    places.coordinates.push_back(call.checked_index(indices[d], call[0].size(d), true));
  }
  const bool are_together = places.dims.back() - places.dims[0] + 1 == places.dims.size();
  places.position = are_together ? places.dims[0] : 0;
  return places;
}

Array index_put(const Call& call) {
  const Array x = call[0];
  const Combine combine = call.flag(3) ? Combine(operator+) : replace;
  if (has_no_mask(call.args)) return scatter(x, chosen_by(call), call[2], combine);
  int64_t first = 0;
  while (!call.arrays[1][first].defined()) ++first;
  const Array mask = cast(call.arrays[1][first], DType::Bool);
  const Dims places = Ints(all_dims(x.dim())).drop_first(first).first(mask.dim());
  return where(spread(mask, x.sizes(), places), combine(x, reshape(call.as_result(2), {})), x);
}

// For gather and scatter, whose arguments begin (self, dim, index).
Places elements_of(const Call& call) {
  const int64_t dim = call.dim(1);
  return Places::elements(
      dim, call.checked_index(as_line(call[2]), call[0].size(dim), false, ErrorKind::Runtime));
}

Array scattered(const Call& call, Array x, Array source, Combine combine) {
  if (call[2].numel() == 0) return x;
  const Dims sizes = as_line(call[2]).sizes();
  if (source.dim() > 0) source = slice(source, Dims(sizes.size(), 0), sizes, Dims(sizes.size(), 1));
  return scatter(x, elements_of(call), source, combine);
}

Array scatter_reduce(const Call& call) {
  const std::string_view kind = call.text(4);
  Array x = as_line(call[0]);
  Array neutral = like(x, 0);
  Combine combine = operator+;
  if (kind == "prod") {
    neutral = like(x, 1);
    combine = operator*;
  } else if (kind == "amax" || kind == "amin") {
    neutral = kind == "amax" ? lowest(x) : highest(x);
    combine = kind == "amax" ? maximum : minimum;
  }
  const bool includes_self = call.flag(5);
  if (!includes_self) x = scattered(call, x, neutral, replace);
  x = scattered(call, x, call[3], combine);
  if (kind != "mean") return x;
  const Array own = call.builder().full(x.sizes(), includes_self, DType::Int64);
  const Array counts = maximum(scattered(call, own, like(own, 1), operator+), 1);
  if (is_inexact(x.dtype())) return x / cast(counts, x.element());
  const Array total = cast(x, DType::Int64);
  return (total - where(total < 0, counts - 1, 0)) / counts;
}

// Rows that are -1 add nothing.
Array add_rows(Array rows, Array targets, Array scales, int64_t count) {
  if (scales.defined()) rows = rows * reshape(cast(scales, rows.element()), {rows.size(0), 1});
  const Array none = rows.builder().full({count, rows.size(1)}, 0, rows.element());
  return scatter(none, Places::lines(0, flatten(targets)), rows, operator+);
}

Array move_rows(const Call& call) {
  if (!call.has(1)) return add_rows(call[0], call[2], call[3], call.integer(4));
  const Array origins = flatten(call[1]);
  return add_rows(gather(call[0], Places::lines(0, origins)),
                  where(origins < 0, -1, flatten(call[2])), call[3], call.integer(4));
}

Array renormalize(const Call& call) {
  const Places places =
      Places::lines(0, call.checked_index(flatten(call[1]), call[0].size(0), true));
  const Array rows = gather(call[0], places);
  const Array norms = vector_norm(rows, call.real(3), 1);
  return scatter(call[0], places,
                 where(norms > call.real(2), rows * (call.real(2) / (norms + 1e-7)), rows));
}

Arrays embedding_bag(const Call& call) {
  enum Mode : uint8_t { kSum, kMean, kMax };
  Builder& builder = call.builder();
  const int64_t bags = call.sizes()[0];
  const Array indices = call.checked_index(call[1], call[0].size(0), false, ErrorKind::Runtime);
  const Array offsets = cast(call[2], DType::Int64);
  const Array ends = pad_along(offsets, 0, -1, 1, like(offsets, indices.numel()));
  call.refuse((offsets > ends) | ((iota_like(offsets, 0) == 0) & (offsets != 0)),
              "offsets must rise from 0 and stay within the indices");
  Array owners = search_sorted(offsets, iota_like(indices, 0), true) - 1;
  owners = where((owners >= like(owners, bags)) | (indices == like(indices, call.integer(8))), -1,
                 owners);
  const Places places = Places::lines(0, owners);
  const Array sizes = scatter(builder.full(bags, 0, DType::Int64), places, 1, operator+);
  const Array rows = gather(call[0], Places::lines(0, indices));
  if (call.integer(4) != kMax) {
    const Array totals = add_rows(rows, owners, call[6], bags);
    const Array divisors = cast(unsqueeze(maximum(sizes, 1), 1), totals.element());
    return {call.integer(4) == kMean ? totals / divisors : totals, owners, sizes, like(sizes, 0)};
  }
  const Array best = scatter(call.full(-kInfinity), places, rows, maximum);
  const Array beyond = builder.full(call.sizes(), indices.numel(), DType::Int64);
  const Array wins = (rows == gather(best, places)) | isnan(rows);
  const Array first = scatter(
      beyond, places, where(wins, iota_like(rows, 0), like(beyond, indices.numel())), minimum);
  const Array is_empty = unsqueeze(sizes == 0, 1);
  return {where(is_empty, 0, best), owners, sizes,
          where(is_empty, -1, gather(indices, Places::lines(0, first)))};
}

// Those of a call's two tensors, as they promote.
DType common_dtype(const Call& call, int first, int second) {
  const DType dtype = promote(call[first].dtype(), call[second].dtype());
  return dtype == DType::Bool ? DType::UInt8 : dtype;
}

Array searchsorted(const Call& call) {
  const DType dtype = common_dtype(call, 0, 1);
  Array rows = cast(call[0], dtype);
  if (call.has(5)) {
    rows = gather(rows, Places::elements(-1, call.checked_index(call[5], rows.size(-1), false,
                                                                ErrorKind::Runtime)));
  }
  return search_sorted(rows, cast(call[1], dtype),
                       call.flag(3) || (call.has(4) && call.text(4) == "right"));
}

Array isin(const Call& call) {
  if (call[1].numel() == 0) return call.full(call.flag(3));
  const DType dtype = common_dtype(call, 0, 1);
  const Array x = cast(call[0], dtype);
  const Array known = sorted(flatten(cast(call[1], dtype)), 0)[0];
  return (gather(known, Places::lines(0, search_sorted(known, x, false))) == x) ^ call[3];
}

// The given limits, or those of the values. A single point gets a margin on either side.
Arrays range_of(const Call& call, Array values, Floats limits, double margin) {
  values = cast(flatten(values), DType::Float64);
  const bool is_given = !limits.empty() || values.numel() == 0;
  const Array low =
      is_given ? like(values, limits.empty() ? 0 : limits[0]) : reshape(amin(values, 0), {});
  const Array high =
      is_given ? like(values, limits.empty() ? 1 : limits[1]) : reshape(amax(values, 0), {});
  call.refuse(~((abs(low) < kInfinity) & (abs(high) < kInfinity)), "the range is not finite");
  return {where(low < high, low, low - margin), where(low < high, high, high + margin)};
}

Array histc(const Call& call) {
  const Array x = flatten(call[0]);
  const auto bins = static_cast<double>(call.integer(1));
  const std::vector<double> limits{call.real(2), call.real(3)};
  const Arrays range = range_of(call, x, limits[0] == limits[1] ? Floats() : limits, 1);
  const Array low = cast(range[0], x.element());
  const Array high = cast(range[1], x.element());
  const Array place = minimum(cast((x - low) * bins / (high - low), DType::Int64), bins - 1);
  const Array none = call.builder().full(call.sizes(), 0, DType::Int64);
  return scatter(none, Places::lines(0, where((x >= low) & (x <= high), place, -1)), 1, operator+);
}

Array points_of(Array x, int64_t coordinates) {
  return reshape(x, {x.numel() / coordinates, coordinates});
}

Arrays even_edges(const Call& call, Ints bins) {
  const Array points = points_of(call[0], bins.size());
  Arrays edges;
  for (int64_t d = 0; d < bins.size(); ++d) {
    const Floats limits =
        call.has(2) ? call.args[2].as<Floats>().drop_first(2 * d).first(2) : Floats();
    const Arrays range = range_of(call, narrow(points, 1, d, 1), limits, 0.5);
    edges.push_back(cast(evenly_spaced(range[0], range[1], bins[d] + 1), points.element()));
  }
  return edges;
}

// The last bin includes its upper edge.
Array histogram(const Call& call, const Arrays& edges, Array weights, bool as_density) {
  const Array points = points_of(call[0], std::ssize(edges));
  Places places{all_dims(std::ssize(edges)), {}, 0};
  Array volumes = call.builder().full(call.sizes(), 1, DType::Float64);
  for (const int64_t d : places.dims) {
    const Array x = flatten(narrow(points, 1, d, 1));
    const int64_t bins = edges[d].numel() - 1;
    const Array is_inside = (x >= narrow(edges[d], 0, 0, 1)) & (x <= narrow(edges[d], 0, bins, 1));
    places.coordinates.push_back(
        where(is_inside, search_sorted(narrow(edges[d], 0, 1, bins - 1), x, true), -1));
    const Array widths = narrow(edges[d], 0, 1, bins) - narrow(edges[d], 0, 0, bins);
    volumes = volumes * spread(cast(widths, DType::Float64), call.sizes(), d);
  }
  const Array counts = scatter(call.builder().full(call.sizes(), 0, DType::Float64), places,
                               weights.defined() ? flatten(weights) : 1, operator+);
  return as_density ? counts / sum(counts, places.dims) / volumes : counts;
}

}  // namespace

Lowerings indexing_lowerings() {
  using C = const Call&;
  return {
      {"index.Tensor", [](C c) { return gather(c[0], chosen_by(c)); }, kMoves, has_no_mask},
      {"index_put_", index_put, 0, can_put},
      {"index_select",
       [](C c) {
         const Array index = c.checked_index(c[2], c[0].size(c.dim(1)));
         return gather(as_line(c[0]), Places::lines(c.dim(1), index));
       },
       kMoves},
      {"gather", [](C c) { return gather(as_line(c[0]), elements_of(c)); }, kMoves},
      {"scatter_.src scatter_.value",
       [](C c) { return scattered(c, as_line(c[0]), c[3], replace); }, kMoves},
      {"scatter_add_", [](C c) { return scattered(c, as_line(c[0]), c[3], operator+); }},
      {"scatter_reduce_.two", scatter_reduce},
      {"embedding",
       [](C c) { return gather(c[0], Places::lines(0, c.checked_index(c[1], c[0].size(0)))); },
       kMoves},
      {"_add_rows", move_rows},
      {"embedding_renorm_", renormalize, kFixedNumbers},
      {"_embedding_bag", embedding_bag},
      {"one_hot",
       [](C c) {
         const Array classes = c.checked_index(c[0], c.integer(1), false, ErrorKind::Runtime);
         return unsqueeze(classes, -1) == c.builder().iota(c.sizes(), -1);
       },
       0, [](Args args) { return args[1].as<int64_t>() > 0; }},
      {"repeat_interleave.Tensor",
       [](C c) {
         const Array counts = flatten(cast(c[0], DType::Int64));
         c.refuse((counts < 0) | (sum(counts, 0) != like(counts, c.integer(1))),
                  "the repeats must not be negative, and must add up to output_size");
         return search_sorted(cumsum(counts, 0), c.builder().iota(c.sizes(), 0), true);
       },
       0, [](Args args) { return !args[1].is_none(); }},
      {"searchsorted.Tensor", searchsorted},
      {"isin.Tensor_Tensor", isin, kNoComplex},
      {"histc", histc, kFixedNumbers},
      {"histogram.bins_tensor",
       [](C c) {
         return Arrays{histogram(c, {c[1]}, c[2], c.flag(3)), c[1]};
       }},
      {"histogram.bin_ct",
       [](C c) {
         const Arrays edges = even_edges(c, c.integer(1));
         return Arrays{histogram(c, edges, c[3], c.flag(4)), edges[0]};
       }},
      {"_histogramdd_bin_edges", [](C c) { return even_edges(c, c.ints(1)); }},
      {"_histogramdd_from_bin_tensors",
       [](C c) { return histogram(c, c.arrays[1], c[2], c.flag(3)); }},
  };
}

}  // namespace rushlight::stablehlo
