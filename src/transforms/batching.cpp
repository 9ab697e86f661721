#include "transforms/batching.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/generator.h"
#include "core/promotion.h"
#include "core/threads.h"
#include "ops/pointwise.h"
#include "transforms/levels.h"

namespace rushlight::transforms {
namespace {

// Empty if the rule does not fit the call.
using Attempt = std::optional<Result>;
using BatchingRule = Attempt (*)(const BatchedCall&);

// `map(value, is_batched, argument)` replaces each tensor.
template <class Map>
MappedArgs mapped(const BatchedCall& call, const Map& map) {
  return {call.op, call.values, [&](const Tensor& value, int i) {
            return map(value, call.is_batched(i, &value - call.values[i].tensors().data()), i);
          }};
}

MappedArgs all_batched(const BatchedCall& call) {
  return mapped(call, [&](const Tensor& value, bool batched, int) {
    return batched ? value : expand(value, joined(call.size, value.sizes()));
  });
}

bool only_first_is_batched(const BatchedCall& call) {
  bool others = false;
  for_each_bit(call.op.tensor_arguments & ~1U, [&](int i) {
    for (int64_t k = 0; k < call.values[i].tensors().size(); ++k) others |= call.is_batched(i, k);
  });
  return !others;
}

const Tensor& first_sample(const BatchedCall& call) { return call.samples[0].tensors()[0]; }
const Tensor& first_value(const BatchedCall& call) { return call.values[0].tensor(); }

// Operands broadcast from the right, so a batched one is padded to the rank of the result.
Attempt elementwise(const BatchedCall& call) {
  const OpDef& plain =
      call.op.functional && call.op.functional->pointwise ? *call.op.functional : call.op;
  const uint32_t promoted = plain.pointwise ? plain.pointwise->promoted : 0;
  int64_t rank = 0;
  Promotion promotion;
  for_each_tensor(call.samples, plain.tensor_arguments,
                  [&](const Tensor& t) { rank = std::max(rank, t.dim()); });
  for_each_tensor(call.samples, promoted, [&](const Tensor& t) { promotion.add(t); });
  if (call.op.form == Form::Out ||
      (call.op.written_arguments == 1 && first_sample(call).dim() < rank))
    return {};
  MappedArgs args = mapped(call, [&](Tensor value, bool batched, int i) {
    if (!batched) return value;
    // Without its batch it would have had no dimensions, and so less say in the dtype.
    if (value.dim() == 1 && (promoted >> i & 1) && !(call.op.written_arguments >> i & 1) &&
        category_of(value.dtype()) == category_of(promotion.result())) {
      value = cast(value, promotion.result());
    }
    while (value.dim() <= rank) value = unsqueeze(value, 1);
    return value;
  });
  if (const int format = call.op.schema.index_of("memory_format"); format >= 0) {
    // Each sample of a copy must be a block of its own, and channels_last does not suit the rank.
    const bool asked =
        !args[format].is_none() && args[format].as<MemoryFormat>() == MemoryFormat::Contiguous;
    const Tensor& sample = first_sample(call);
    const bool interleaved = first_value(call).stride(0) < extent(sample.sizes(), sample.strides());
    args[format] = asked || interleaved ? MemoryFormat::Contiguous : MemoryFormat::Preserve;
  }
  return dispatch(call.op, args);
}

// The operator treats the dimensions that it is not told about alike, so the batch is one more.
template <int kNewDims = 0, bool kEmptyMeansAll = false>
Attempt along_dims(const BatchedCall& call) {
  const int64_t rank = first_sample(call).dim() + kNewDims;
  const auto differs_in_rank = [&](const Tensor& t) { return t.dim() != first_sample(call).dim(); };
  if (rank == 0 || any_tensor(call.samples, call.op.tensor_arguments, differs_in_rank)) return {};
  MappedArgs args = all_batched(call);
  Dims shifted;
  for (int64_t i = 0; i < args.size(); ++i) {
    const Parameter& parameter = call.op.schema.arguments[i];
    if (!parameter.name.starts_with("dim") && !parameter.name.starts_with("axis")) continue;
    if (parameter.type == ArgType::Int) {
      if (args[i].is_none()) return {};
      args[i] = wrap_dim(args[i].as<int64_t>(), rank) + 1;
      continue;
    }
    const bool names_all = args[i].is_none() || (kEmptyMeansAll && args[i].as<Ints>().empty());
    shifted = names_all ? all_dims(rank) : wrap_dims(args[i].as<Ints>(), rank);
    for (int64_t& d : shifted) ++d;
    args[i] = Ints(shifted);
  }
  return dispatch(call.op, args);
}

// The operator works on the last `kRank` dimensions of its first argument, and allows any before.
template <int kRank>
Attempt on_last_dims(const BatchedCall& call) {
  if (first_sample(call).dim() < kRank || !only_first_is_batched(call)) return {};
  return dispatch(call.op, call.values);
}

// The first dimension is a batch already, of the first `kCount` arguments, so the two are merged.
template <int kCount>
Attempt into_own_batch(const BatchedCall& call) {
  if (first_sample(call).dim() < 2 || (kCount == 1 && !only_first_is_batched(call))) return {};
  Result result = dispatch(
      call.op, mapped(call, [&](const Tensor& value, bool batched, int i) {
        if (i >= kCount) return value;
        return flatten(batched ? value : expand(value, joined(call.size, value.sizes())), 0, 1);
      }));
  for (Tensor& tensor : result.tensors) {
    if (tensor.defined()) tensor = unflatten(tensor, 0, {call.size, first_sample(call).size(0)});
  }
  return result;
}

// A view's kernel needs no data, so it can work out the geometry of one sample.
Tensor viewed_sample(const BatchedCall& call) { return call.op.kernel(call.samples).tensors[0]; }

Attempt reshaping(const BatchedCall& call) {
  return view(first_value(call), joined(call.size, viewed_sample(call).sizes()));
}

Attempt any_view(const BatchedCall& call) {
  const Tensor sample = viewed_sample(call);
  const Tensor& value = first_value(call);
  return as_strided(value, joined(call.size, sample.sizes()),
                    joined(value.stride(0), sample.strides()), sample.offset());
}

Attempt expanding(const BatchedCall& call) {
  const Tensor sample = viewed_sample(call);
  Tensor value = first_value(call);
  while (value.dim() <= sample.dim()) value = unsqueeze(value, 1);
  return expand(value, joined(call.size, sample.sizes()));
}

Attempt transposing(const BatchedCall& call) {
  return viewed_sample(call).dim() == 2 ? transpose(first_value(call), 1, 2)
                                        : alias(first_value(call));
}

Attempt permuting(const BatchedCall& call) {
  viewed_sample(call);
  Dims order = wrap_dims(call.values[1].as<Ints>(), first_sample(call).dim());
  for (int64_t& d : order) ++d;
  return permute(first_value(call), joined(0, order));
}

template <bool kMean>
Attempt summing_all(const BatchedCall& call) {
  const Tensor rows = reshape(first_value(call), {call.size, first_sample(call).numel()});
  const std::optional<DType> dtype = Unbox<std::optional<DType>>::from(&call.values[1]);
  return kMean ? mean(rows, 1, false, dtype) : sum(rows, 1, false, dtype);
}

template <int kRank>
Attempt multiplying(const BatchedCall& call) {
  const Tensor& right = call.samples[1].tensor();
  if (first_sample(call).dim() != kRank || right.dim() != kRank || right.is_sparse() ||
      first_sample(call).is_sparse() ||
      first_sample(call).sizes().drop_last(2) != right.sizes().drop_last(2)) {
    return {};
  }
  return matmul(first_value(call), call.values[1].tensor());
}

Attempt applying_linear(const BatchedCall& call) {
  const Tensor& weight = call.samples[1].tensor();
  if (only_first_is_batched(call)) return on_last_dims<1>(call);
  const Tensor& bias = call.values[2].tensor();
  const Tensor& input = first_sample(call);
  if (weight.dim() != 2 || input.numel() == 0 || input.dim() == 0 ||
      (bias.defined() && call.samples[2].tensor().dim() != 1))
    return {};
  const Tensor rows =
      reshape(first_value(call), {call.is_batched(0) ? call.size : 1, -1, input.size(-1)});
  Tensor out = matmul(rows, mT(call.values[1].tensor()));
  if (bias.defined()) out = out + unsqueeze(bias, -2);
  return reshape(out, joined(joined(call.size, input.sizes().drop_last()), weight.size(0)));
}

Attempt normalizing_rows(const BatchedCall& call) {
  if (first_sample(call).dim() < call.values[1].as<Ints>().size()) return {};
  return on_last_dims<0>(call);
}

Attempt selecting_indices(const BatchedCall& call) {
  const Tensor& index = call.samples[2].tensor();
  if (first_sample(call).dim() == 0 || index.dim() != 1 ||
      (call.is_batched(0) && call.is_batched(2)))
    return {};
  const int64_t d = wrap_dim(call.values[1].as<int64_t>(), first_sample(call).dim());
  if (call.is_batched(0)) return index_select(first_value(call), d + 1, call.values[2].tensor());
  const Tensor picked = index_select(first_value(call), d, flatten(call.values[2].tensor()));
  return movedim(unflatten(picked, d, {call.size, index.size(0)}), d, 0);
}

Attempt indexing(const BatchedCall& call) {
  const Tensors indices = call.values[1].tensors();
  // Indices with a gap between them would move their dimensions in front of the batch.
  const auto* first = std::ranges::find_if(indices, &Tensor::defined);
  if (!only_first_is_batched(call) ||
      !std::all_of(first, indices.end(), std::mem_fn(&Tensor::defined)))
    return {};
  SmallVector<Tensor, 4> shifted(1);
  shifted.append(indices);
  return index(first_value(call), shifted);
}

// Each sample becomes a set of groups of its own.
Attempt correlating_by_groups(const BatchedCall& call) {
  const MappedArgs batched = all_batched(call);
  const auto by_channel = [&](int i) {
    return flatten(transpose(batched[i].tensor(), 0, 1), 1, 2);
  };
  const Tensor input = by_channel(0);
  const Tensor output = by_channel(1);
  const Ints filters = call.values[2].as<Ints>();
  const Dims all_filters = joined(checked_mul(call.size, filters[0]), filters.drop_first());
  if (call.size == 0) return {};
  const Tensor gradient =
      _convolve_weight_gradient(input, output, all_filters, call.values[3].as<Ints>(),
                                call.values[4].as<Ints>(), call.values[5].as<Ints>(),
                                call.size * call.values[6].as<int64_t>(), MemoryFormat::Contiguous);
  return unflatten(gradient, 0, {call.size, filters[0]});
}

// The losses of all rows at once, reduced afterwards. A score of -1 gives a row's weight.
Attempt picking_classes(const BatchedCall& call) {
  constexpr int64_t kNone = 0;
  constexpr int64_t kMean = 1;
  if (first_sample(call).dim() != 2 || call.samples[1].tensor().dim() != 1 || call.is_batched(2))
    return {};
  const MappedArgs batched = all_batched(call);
  const auto rows_of = [&](const Tensor& scores) {
    const Tensor rows =
        std::get<0>(nll_loss_forward(scores, flatten(batched[1].tensor()), call.values[2].tensor(),
                                     kNone, call.values[4].as<int64_t>()));
    return view(rows, batched[1].tensor().sizes());
  };
  const Tensor scores = flatten(batched[0].tensor(), 0, 1);
  const Tensor losses = rows_of(scores);
  const Tensor weights = sum(rows_of(expand(full({}, -1, scores.options()), scores.sizes())), 1);
  const int64_t reduction = call.values[3].as<int64_t>();
  if (reduction == kNone) return std::tuple(losses, weights);
  return std::tuple(reduction == kMean ? sum(losses, 1) / weights : sum(losses, 1), weights);
}

const std::unordered_map<std::string, BatchingRule>& rules() {
  static const auto& table = *new auto([] {
    std::unordered_map<std::string, BatchingRule> by_name;
    const auto add = [&](BatchingRule rule, std::string_view names) {
      for (const std::string_view name : split_list(names)) by_name.emplace(name, rule);
    };
    add(elementwise,
        "_to_copy, alias, clone, complex, copy_, detach, empty_like, fill_.Scalar, gelu, "
        "gelu_backward, "
        "view_as_real, zero_");
    add(along_dims<>,
        "_log_softmax, _log_softmax_backward_data, _reversed_cumsum, _softmax, "
        "_softmax_backward_data, "
        "all.dim, any.dim, argmax, argmin, cat, cummax, cummin, cumprod, cumsum, diagonal, flip, "
        "gather, "
        "kthvalue, logcumsumexp, max.dim, median.dim, min.dim, prod.dim_int, scatter_.src, "
        "scatter_.value, "
        "scatter_add_, select.int, slice.Tensor, sort, split_with_sizes, squeeze.dim, swapaxes, "
        "topk, "
        "transpose.int, unbind.int, unfold");
    add(along_dims<0, true>,
        "amax, amin, linalg_vector_norm, logsumexp, mean.dim, nansum, std.correction, "
        "std_mean.correction, "
        "sum.dim_IntList, var.correction, var_mean.correction");
    add(along_dims<1>, "stack, unsqueeze");
    add(on_last_dims<0>, "view.dtype");
    add(on_last_dims<1>, "view_as_complex");
    add(on_last_dims<2>,
        "linalg_cholesky_ex, linalg_det, linalg_eigh, linalg_inv_ex,  linalg_slogdet, "
        "linalg_svd, tril, triu");
    add(into_own_batch<1>,
        "_adaptive_avg_pool, _avg_pool, _convolve_to_size, _max_pool, convolution");
    add(into_own_batch<2>, "_scatter_planes");
    add(reshaping, "squeeze, squeeze.dims, view");
    add(normalizing_rows, "_fused_rms_norm, native_layer_norm");
    by_name.insert({{"_convolve_weight_gradient", correlating_by_groups},
                    {"nll_loss_forward", picking_classes},
                    {"bmm", multiplying<3>},
                    {"expand", expanding},
                    {"index.Tensor", indexing},
                    {"index_select", selecting_indices},
                    {"linear", applying_linear},
                    {"mean", summing_all<true>},
                    {"mm", multiplying<2>},
                    {"permute", permuting},
                    {"sum", summing_all<false>},
                    {"t", transposing}});
    return by_name;
  }());
  return table;
}

BatchingRule rule_for(const OpDef& op) {
  if (op.pointwise || (op.functional && op.functional->pointwise)) return elementwise;
  const auto found = rules().find(op.schema.full_name());
  return found == rules().end() ? nullptr : found->second;
}

int generator_argument(const OpDef& op) {
  const std::vector<Parameter>& arguments = op.schema.arguments;
  const auto found = std::ranges::find(arguments, ArgType::Generator, &Parameter::type);
  return found == arguments.end() ? -1 : static_cast<int>(found - arguments.begin());
}

}  // namespace

bool has_batching_rule(const OpDef& op) { return rule_for(op) != nullptr; }

bool is_random(const OpDef& op) {
  return generator_argument(op) >= 0 || &op == &native_dropout_op.def();
}

Result run_on_batch(const BatchedCall& call) {
  if (const BatchingRule rule = rule_for(call.op)) {
    if (Attempt result = rule(call)) return std::move(*result);
  }
  if (!call.op.is_view) return loop_over_samples(call, false);
  check<ErrorKind::NotImplemented>(viewed_sample(call).dtype() == first_sample(call).dtype(),
                                   "this view cannot be batched");
  return *any_view(call);
}

Result loop_over_samples(const BatchedCall& call, bool same_draws) {
  const OpDef& op = call.op;
  check<ErrorKind::NotImplemented>(
      op.schema.returns.empty() || op.schema.returns[0].holds_tensors(),
      "vmap cannot turn a batched tensor into one number, as item() or an `if` would: use where()");
  check<ErrorKind::NotImplemented>(call.size > 0, "vmap cannot loop over an empty batch");
  const int given = generator_argument(op);
  Generator& generator = given < 0 || call.values[given].is_none()
                             ? default_generator()
                             : *call.values[given].as<Generator*>();
  const auto state = same_draws ? std::optional(generator.get_state()) : std::nullopt;

  // Unbinding gives one backward node for all samples, but its views cannot be written to.
  std::unordered_map<const Tensor*, std::vector<Tensor>> parts;
  std::vector<std::vector<Tensor>> results;
  for (int64_t b = 0; b < call.size; ++b) {
    poll_interrupt();
    if (state) generator.set_state(*state);
    const Result one = dispatch(op, mapped(call, [&](const Tensor& value, bool batched, int) {
                                  if (!batched) return value;
                                  if (op.written_arguments != 0) return select(value, 0, b);
                                  if (b == 0) parts[&value] = unbind(value);
                                  return parts[&value][b];
                                }));
    results.resize(op.returns_written ? 0 : one.tensors.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const Tensor& tensor = one.tensors[static_cast<int64_t>(i)];
      check(b == 0 || !tensor.defined() || tensor.sizes() == results[i][0].sizes(),
            "under vmap the shape of a result cannot depend on the sample's values");
      results[i].push_back(tensor);
    }
  }
  Result stacked;
  for (const std::vector<Tensor>& each : results)
    stacked.tensors.push_back(each[0].defined() ? stack(each) : Tensor());
  return stacked;
}

}  // namespace rushlight::transforms
