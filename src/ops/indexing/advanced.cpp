// Indexing by a list of integer tensors and masks, as in x[rows, :, mask].
#include <algorithm>

#include "ops/define.h"
#include "ops/indexing/places.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

bool is_mask(const Tensor& index) { return index.defined() && index.dtype() <= DType::UInt8; }

// An integer index into the dimensions from `dim` to `dim + span`, numbered as one.
struct Term {
  Tensor index;
  int64_t dim;
  int64_t span;
  bool is_checked;
};

// What a list of indices chooses, in any tensor of one shape that is as compact as the first.
class Selection {
 public:
  Selection(const Tensor& self, Tensors indices);

  Ints sizes() const { return sizes_; }
  Places places_in(const Tensor& self) const;
  // The result keeps the order in memory of the tensor, and then that of the indices.
  Dims result_strides(const Tensor& self, const Tensor& base) const;

 private:
  void add_mask(const Tensor& self, const Tensor& mask, int64_t dim);
  void broadcast_terms();
  // A checked index, shaped to broadcast to the result.
  Tensor aligned(const Tensor& self, const Term& term) const;

  SmallVector<Term, 3> terms_;
  Dims whole_dims_;
  Dims index_sizes_;
  // Where the indices' dimensions go among the whole ones.
  int64_t position_ = 0;
  Dims sizes_;
};

int64_t size_of_term(const Tensor& self, const Term& term) {
  return product(self.sizes().drop_first(term.dim).first(term.span));
}

// The stride of several dimensions numbered as one, if they step evenly through memory.
std::optional<int64_t> merged_stride(const Tensor& self, int64_t dim, int64_t span) {
  if (span == 1) return self.stride(dim);
  const Ints sizes = self.sizes().drop_first(dim).first(span);
  const auto strides =
      view_strides(sizes, self.strides().drop_first(dim).first(span), product(sizes));
  return strides ? std::optional(strides->front()) : std::nullopt;
}

Selection::Selection(const Tensor& self, Tensors indices) {
  int64_t dim = 0;
  for (const Tensor& index : indices) {
    const int64_t span = is_mask(index) ? index.dim() : 1;
    check<ErrorKind::Index>(dim + span <= self.dim(), "too many indices for a tensor of shape {}",
                            self.sizes());
    if (!index.defined()) {
      whole_dims_.push_back(dim++);
      continue;
    }
    check<ErrorKind::Index>(is_mask(index) || is_index_dtype(index.dtype()),
                            "an index must be int64, int32, uint8 or bool, but got {}",
                            index.dtype());
    check(self.is_meta() || !index.is_meta(), "a meta tensor cannot index one on {}",
          self.device());
    // Indices that are not side by side have no one place to go, and so come first.
    position_ = terms_.empty() || position_ == whole_dims_.size() ? whole_dims_.size() : 0;
    if (is_mask(index)) {
      add_mask(self, index, dim);
    } else {
      terms_.push_back({index, dim, 1, false});
    }
    dim += span;
  }
  check<ErrorKind::Index>(!terms_.empty(), "at least one index must be a tensor");
  while (dim < self.dim()) whole_dims_.push_back(dim++);

  broadcast_terms();
  for (const int64_t d : Ints(whole_dims_).first(position_)) sizes_.push_back(self.size(d));
  sizes_.append(index_sizes_);
  for (const int64_t d : Ints(whole_dims_).drop_first(position_)) sizes_.push_back(self.size(d));
}

void Selection::add_mask(const Tensor& self, const Tensor& mask, int64_t dim) {
  check<ErrorKind::Index>(mask.sizes() == self.sizes().drop_first(dim).first(mask.dim()),
                          "a mask of shape {} does not match the shape {} from dimension {}",
                          mask.sizes(), self.sizes(), dim);
  if (mask.dtype() == DType::UInt8) warn("indexing with uint8 is deprecated: use a bool mask");
  if (merged_stride(self, dim, mask.dim())) {
    terms_.push_back({nonzero_positions(mask), dim, mask.dim(), true});
    return;
  }
  for (const Tensor& coordinates : unbind(nonzero(mask), 1)) {
    terms_.push_back({coordinates, dim++, 1, true});
  }
}

void Selection::broadcast_terms() {
  index_sizes_ = terms_[0].index.sizes();
  for (const Term& term : terms_) {
    const Ints own = term.index.sizes();
    if (own == index_sizes_) continue;
    for (int64_t back = 1; back <= std::min(own.size(), index_sizes_.size()); ++back) {
      const int64_t a = own[own.size() - back];
      const int64_t b = index_sizes_[index_sizes_.size() - back];
      check<ErrorKind::Index>(a == b || a == 1 || b == 1,
                              "indices of shapes {} and {} cannot be broadcast together",
                              index_sizes_, own);
    }
    index_sizes_ = broadcast_sizes(index_sizes_, own);
  }
}

Tensor Selection::aligned(const Tensor& self, const Term& term) const {
  const Tensor index = term.is_checked
                           ? term.index
                           : checked_index(term.index, {term.dim, size_of_term(self, term), true});
  const int64_t trailing = whole_dims_.size() - position_;
  if (trailing == 0) return index;
  const Dims ones(trailing, 1);
  return restrided(index, joined(index.sizes(), ones), joined(index.strides(), ones),
                   index.offset());
}

Places Selection::places_in(const Tensor& self) const {
  Dims strides(sizes_.size(), 0);
  for (int64_t i = 0; i < whole_dims_.size(); ++i) {
    strides[i < position_ ? i : i + index_sizes_.size()] = self.stride(whole_dims_[i]);
  }
  Tensor base = restrided(self, sizes_, strides, self.offset());
  // As in NumPy, an index that broadcasts to nothing is never looked at.
  if (Ints(index_sizes_).contains(0)) return {base, base, 0, 0};
  if (base.numel() == 0) {
    for (const Term& term : terms_) {
      if (size_of_term(self, term) == 0) aligned(self, term);
    }
    return {base, base, 0, 0};
  }
  const auto stride_of = [&](const Term& term) {
    return *merged_stride(self, term.dim, term.span);
  };
  if (terms_.size() == 1) {
    return {base, aligned(self, terms_[0]), stride_of(terms_[0]), size_of_term(self, terms_[0])};
  }
  const Tensor offsets = allocate(joined(index_sizes_, Dims(whole_dims_.size() - position_, 1)),
                                  self.options(DType::Int64));
  for (const Term& term : terms_) {
    const int64_t stride = stride_of(term);
    const int64_t kept = &term == terms_.begin() ? 0 : -1;
    for_each_element<int64_t, int64_t>(
        {offsets, aligned(self, term)},
        [=](int64_t& offset, int64_t i) { offset = (offset & kept) + i * stride; });
  }
  return {base, offsets, 1, extent(self.sizes(), self.strides())};
}

Dims Selection::result_strides(const Tensor& self, const Tensor& base) const {
  const auto is_plain = [](const Term& term) { return term.index.dim() < 2; };
  if (self.is_contiguous() && !Ints(sizes_).contains(1) && std::ranges::all_of(terms_, is_plain)) {
    return contiguous_strides(sizes_);
  }
  Dims padded = joined(Dims(position_, 1), index_sizes_);
  padded.resize(sizes_.size(), 1);
  SmallVector<Dims, 4> lists{Dims(base.strides())};
  for (const Term& term : terms_) {
    const Dims own = broadcast_strides(term.index.sizes(), term.index.strides(), index_sizes_);
    lists.push_back(broadcast_strides(padded, *view_strides(index_sizes_, own, padded), sizes_));
  }
  SmallVector<Ints, 4> spans;
  for (const Dims& strides : lists) spans.push_back(strides);
  return strides_in_order(sizes_, memory_order(sizes_, spans));
}

Tensor index_kernel(const Tensor& self, Tensors indices) {
  const Selection selection(self, indices);
  const Places places = selection.places_in(self);
  Tensor out = allocate_strided(selection.sizes(), selection.result_strides(self, places.base),
                                self.options());
  read_places(out, places);
  return out;
}

void index_put_kernel(const Tensor& self, Tensors indices, const Tensor& values, bool accumulate) {
  const auto is_meta_mask = [](const Tensor& index) { return is_mask(index) && index.is_meta(); };
  if (self.is_meta() && std::ranges::any_of(indices, is_meta_mask)) return;
  SmallVector<Tensor, 4> stable;
  for (const Tensor& index : indices) {
    stable.push_back(is_mask(index) ? index : apart_from(self, index));
  }
  const Selection selection(self, stable);
  check(broadcasts_to(values.sizes(), selection.sizes()),
        "values of shape {} cannot be broadcast to the shape {} that the indices choose",
        values.sizes(), selection.sizes());
  // PyTorch converts one value that a lone mask places, and no others.
  const bool fills_mask =
      !accumulate && values.numel() == 1 && std::ranges::any_of(indices, is_mask);
  check(values.dtype() == self.dtype() || fills_mask, "cannot put values of {} in a tensor of {}",
        values.dtype(), self.dtype());
  const Tensor source =
      values.dtype() == self.dtype() ? apart_from(self, values) : packed(values, self.dtype());
  write_places(
      self, [&](const Tensor& target) { return selection.places_in(target); }, source,
      accumulate ? Merge::Add : Merge::Assign);
}

}  // namespace

const Op index_op =
    primitive("index.Tensor(Tensor self, Tensor?[] indices) -> Tensor", index_kernel)
        .gradient("self", "grad, self.sizes, indices",
                  [](const Tensor& grad, Ints sizes, Tensors indices) {
                    return index_put_(zeros(sizes, grad.options()), indices, grad, true);
                  })
        .internal();

const Op index_put_op =
    primitive(
        "index_put_(Tensor(a!) self, Tensor?[] indices, Tensor values, bool accumulate=False) -> "
        "Tensor(a!)",
        index_put_kernel)
        .gradient("self", "grad, indices, accumulate",
                  [](const Tensor& grad, Tensors indices, bool accumulate) {
                    return accumulate ? grad : index_put(grad, indices, zeros({}, grad.options()));
                  })
        .gradient("values", "grad, indices",
                  [](const Tensor& grad, Tensors indices) { return index(grad, indices); })
        .with_functional();

}  // namespace rushlight
