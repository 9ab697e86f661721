// Scaled dot-product attention: in tiles where it can be, and otherwise as its formula.
#include "kernels/attention.h"

#include <cmath>
#include <limits>
#include <tuple>
#include <type_traits>

#include "ops/define.h"
#include "ops/tracking.h"

namespace rushlight {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

// Repeats each head of the keys or values for the heads of the query that share it.
Tensor repeat_heads(const Tensor& tensor, int64_t heads) {
  if (tensor.size(-3) == heads) return tensor;
  Dims sizes = tensor.sizes();
  sizes.insert_at(tensor.dim() - 2, heads / tensor.size(-3));
  return flatten(expand(unsqueeze(tensor, -3), sizes), -4, -3);
}

// The gradient of repeat_heads.
Tensor sum_heads(const Tensor& tensor, int64_t heads) {
  if (tensor.size(1) == heads) return tensor;
  return sum(unflatten(tensor, 1, {heads, tensor.size(1) / heads}), 2);
}

Tensor attention_weights(const Tensor& query, const Tensor& key, const Tensor& mask, bool causal,
                         double scale) {
  Tensor scores = matmul(query * scale, mT(key));
  if (causal) {
    const Tensor later = triu(ones(scores.sizes().last(2), scores.options(DType::Bool)), 1);
    scores = masked_fill(scores, later, kHidden);
  }
  if (!mask.defined() || scores.size(-1) == 0) return softmax(scores, -1);
  scores = scores + mask;
  const Tensor sees_nothing = amax(detach(scores), -1, true) == kHidden;
  return masked_fill(softmax(masked_fill(scores, sees_nothing, 0), -1), sees_nothing, 0);
}

template <class T>
kernels::Heads<T> heads_of(const Tensor& tensor) {
  return {
      {tensor.data<T>(), tensor.stride(2), tensor.stride(3)}, tensor.stride(0), tensor.stride(1)};
}

// The arguments that the tiled operator and its backward share.
struct Tiled {
  const Tensor& query;
  const Tensor& key;
  const Tensor& value;
  const Tensor& mask;
  bool causal;
  double scale;

  Dims sizes_with(int64_t last) const { return joined(query.sizes().first(3), last); }

  void check_shapes() const {
    check(query.dim() == 4 && key.dim() == 4 && value.dim() == 4 && query.numel() > 0 &&
              value.numel() > 0 && key.sizes().first(3) == value.sizes().first(3) &&
              query.size(0) == key.size(0) && query.size(1) % key.size(1) == 0 &&
              query.size(3) == key.size(3),
          "a query, key and value of shapes {}, {} and {} do not fit together", query.sizes(),
          key.sizes(), value.sizes());
    if (!mask.defined()) return;
    check(broadcasts_to(mask.sizes(), sizes_with(key.size(2))),
          "a mask of shape {} does not fit scores of shape {}", mask.sizes(),
          sizes_with(key.size(2)));
  }

  template <class T, class Stored = T>
  kernels::Attention<T, Stored> problem() const {
    const auto masks = mask.defined() ? heads_of<const T>(expand(mask, sizes_with(key.size(2))))
                                      : kernels::Heads<const T>();
    return {query.size(0),
            query.size(1),
            key.size(1),
            query.size(2),
            key.size(2),
            key.size(3),
            value.size(3),
            heads_of<const T>(query),
            heads_of<const Stored>(key),
            heads_of<const Stored>(value),
            masks,
            static_cast<T>(scale),
            causal};
  }
};

Tensor allocate_like(const Tensor& model) {
  const Dims strides = dense_strides_like(model);
  if (strides.back() != 1) return allocate(model.sizes(), model.options());
  return allocate_strided(model.sizes(), strides, model.options());
}

// The result lies in memory as the query does, so that merging its heads again is a view. A float32
// query may meet keys and values of a half type, unless gradients are wanted.
std::tuple<Tensor, Tensor> attend_in_tiles(const Tensor& query, const Tensor& key,
                                           const Tensor& value, const Tensor& mask, bool causal,
                                           double scale) {
  const Tiled tiled{query, key, value, mask, causal, scale};
  tiled.check_shapes();
  const Tensor out = value.size(3) == query.size(3)
                         ? allocate_like(query)
                         : allocate(tiled.sizes_with(value.size(3)), query.options());
  const Tensor statistics = allocate(tiled.sizes_with(2), query.options());
  visit<float, double, Float16, BFloat16>(key.dtype(), [&]<class Stored>() {
    using T = std::conditional_t<std::is_same_v<Stored, double>, double, float>;
    if (!out.has_data()) return;
    kernels::attend(tiled.problem<T, Stored>(), heads_of<T>(out), statistics.data<T>());
  });
  return {out, statistics};
}

using Gradients = std::tuple<Tensor, Tensor, Tensor>;

Gradients gradients_in_tiles(const Tensor& grad, const Tensor& query, const Tensor& key,
                             const Tensor& value, const Tensor& mask, const Tensor& out,
                             const Tensor& statistics, bool causal, double scale) {
  const Tiled tiled{query, key, value, mask, causal, scale};
  tiled.check_shapes();
  check(out.sizes() == tiled.sizes_with(value.size(3)) && grad.sizes() == out.sizes() &&
            statistics.sizes() == tiled.sizes_with(2) && statistics.is_contiguous(),
        "shapes {}, {} and {} do not come from this attention", grad.sizes(), out.sizes(),
        statistics.sizes());
  const Tensor of_query = allocate_like(query);
  const Tensor of_key = allocate_like(key);
  const Tensor of_value = allocate_like(value);
  visit<float, double>(query.dtype(), [&]<class T>() {
    if (!of_query.has_data()) return;
    kernels::attend_backward<T>(tiled.problem<T>(), heads_of<const T>(out), statistics.data<T>(),
                                {heads_of<const T>(grad), heads_of<T>(of_query),
                                 heads_of<T>(of_key), heads_of<T>(of_value)});
  });
  return {of_query, of_key, of_value};
}

Gradients gradients_by_formula(const Tensor& grad, const Tensor& query, const Tensor& key,
                               const Tensor& value, const Tensor& mask, const Tensor& /*out*/,
                               const Tensor& /*statistics*/, bool causal, double scale) {
  Tiled{query, key, value, mask, causal, scale}.check_shapes();
  const Tensor keys = repeat_heads(key, query.size(1));
  const Tensor weights = attention_weights(query, keys, mask, causal, scale);
  const Tensor slopes = matmul(grad, mT(repeat_heads(value, query.size(1))));
  const Tensor of_scores = weights * (slopes - sum(weights * slopes, -1, true)) * scale;
  return {matmul(of_scores, keys), sum_heads(matmul(mT(of_scores), query), key.size(1)),
          sum_heads(matmul(mT(weights), grad), key.size(1))};
}

void check_attention(const Tensor& query, const Tensor& key, const Tensor& value, double dropout,
                     bool grouped) {
  check(
      is_floating(query.dtype()) && key.dtype() == query.dtype() && value.dtype() == query.dtype(),
      "expected a query, key and value of one floating dtype, but got {}, {} and {}", query.dtype(),
      key.dtype(), value.dtype());
  check(dropout >= 0 && dropout <= 1, "dropout_p must lie between 0 and 1, but got {}", dropout);
  check(query.dim() >= 2 && key.dim() >= 2 && value.dim() >= 2 && query.size(-1) == key.size(-1) &&
            key.size(-2) == value.size(-2),
        "a query, key and value of shapes {}, {} and {} do not fit together", query.sizes(),
        key.sizes(), value.sizes());
  if (!grouped) return;
  const int64_t heads = query.size(-3);
  for (const int64_t shared : {key.size(-3), value.size(-3)}) {
    check(shared == heads || (shared > 0 && heads % shared == 0),
          "{} heads of the query cannot share {} heads of the key or value", heads, shared);
  }
}

Tensor additive_mask(const Tensor& mask, DType given, DType wide) {
  if (!mask.defined()) return mask;
  if (mask.dtype() == DType::Bool) return where(mask, zeros({}, mask.options(wide)), kHidden);
  check(mask.dtype() == given || mask.dtype() == DType::Float32,
        "expected a mask of torch.bool, torch.float32 or {}, but got {}", given, mask.dtype());
  return cast(mask, wide);
}

// Broadcasts the leading dimensions, and makes them two: samples and heads.
Tensor with_samples_and_heads(const Tensor& tensor, Ints lead) {
  const int64_t heads = lead.empty() ? 1 : lead.back();
  const Ints matrix = tensor.sizes().last(2);
  return reshape(expand(tensor, joined(lead, matrix)), joined({-1, heads}, matrix));
}

// The query and the mask are already widened.
Tensor attend_widened(const Tensor& query, Tensor key, Tensor value, const Tensor& mask,
                      double dropout_p, bool causal, double scale, bool grouped) {
  const bool tiles = dropout_p == 0 && query.numel() > 0 && key.numel() > 0 && value.numel() > 0 &&
                     !(may_be_differentiated(mask) && is_inexact(mask.dtype()));
  const bool as_given = tiles && query.dim() == 4 && key.dim() == 4 &&
                        key.sizes().drop_last() == value.sizes().drop_last() &&
                        query.size(0) == key.size(0) && (grouped || query.size(1) == key.size(1));
  // Widening a long cache would take longer than attending to it.
  if (!as_given || may_be_differentiated(query) || may_be_differentiated(key) ||
      may_be_differentiated(value)) {
    key = cast(key, query.dtype());
    value = cast(value, query.dtype());
  }
  if (as_given) return std::get<0>(_tiled_attention(query, key, value, mask, causal, scale));
  if (grouped) {
    key = repeat_heads(key, query.size(-3));
    value = repeat_heads(value, query.size(-3));
  }
  const Dims lead =
      broadcast_sizes(broadcast_sizes(query.sizes().drop_last(2), key.sizes().drop_last(2)),
                      value.sizes().drop_last(2));
  const Dims scores = joined(lead, {query.size(-2), key.size(-2)});
  if (mask.defined()) {
    check(broadcasts_to(mask.sizes(), scores), "a mask of shape {} does not fit scores of shape {}",
          mask.sizes(), scores);
  }
  if (!tiles) {
    const Tensor weights = attention_weights(query, key, mask, causal, scale);
    return matmul(dropout_p > 0 ? dropout(weights, dropout_p, true) : weights, value);
  }
  const Tensor result = std::get<0>(_tiled_attention(
      with_samples_and_heads(query, lead), with_samples_and_heads(key, lead),
      with_samples_and_heads(value, lead),
      mask.defined() ? with_samples_and_heads(expand(mask, scores), lead) : mask, causal, scale));
  return view(contiguous(result), joined(lead, result.sizes().last(2)));
}

}  // namespace

const Op scaled_dot_product_attention_op =
    composite(
        "scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? "
        "attn_mask=None, float dropout_p=0.0, bool is_causal=False, *, float? scale=None, bool "
        "enable_gqa=False) -> Tensor",
        [](const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
           double dropout_p, bool causal, std::optional<double> scale, bool grouped) {
          check_attention(query, key, value, dropout_p, grouped);
          const DType dtype = query.dtype();
          const DType wide = is_half(dtype) ? DType::Float32 : dtype;
          const auto size = static_cast<double>(std::max<int64_t>(query.size(-1), 1));
          return cast(
              attend_widened(cast(query, wide), key, value, additive_mask(mask, dtype, wide),
                             dropout_p, causal, scale.value_or(1 / std::sqrt(size)), grouped),
              dtype);
        })
        .in_nn();

const Op tiled_attention_op =
    primitive(
        "_tiled_attention(Tensor query, Tensor key, Tensor value, Tensor? mask, bool causal, float "
        "scale) -> (Tensor output, Tensor statistics)",
        attend_in_tiles)
        .gradient("query, key, value",
                  "grad_output, query, key, value, mask, output, statistics, causal, scale",
                  [](const Tensor& grad, const Tensor& query, const Tensor& key,
                     const Tensor& value, const Tensor& mask, const Tensor& out,
                     const Tensor& statistics, bool causal, double scale) {
                    return _tiled_attention_backward(grad, query, key, value, mask, out, statistics,
                                                     causal, scale);
                  })
        .internal();

const Op tiled_attention_backward_op =
    composite(
        "_tiled_attention_backward(Tensor grad, Tensor query, Tensor key, Tensor value, Tensor? "
        "mask, Tensor output, Tensor statistics, bool causal, float scale) -> (Tensor, Tensor, "
        "Tensor)",
        gradients_by_formula)
        .kernel(gradients_in_tiles)
        .internal();

}  // namespace rushlight
