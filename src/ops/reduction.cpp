#include "ops/reduction.h"

#include <algorithm>

#include "ops/tracking.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

using kernels::FoldLoops;
using kernels::FoldTile;

// A fold reads several elements in the time that a pointwise step takes.
constexpr int64_t kFoldGrain = 4 * kParallelGrain;
constexpr int64_t kWidestTile = 2048;
// Tiles that have to be converted or gathered first are this small, to stay in the nearest cache.
constexpr int64_t kStagedElements = 4096;
constexpr int64_t kStagedWidth = 128;

struct Axis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t center_stride = 0;
  bool reduced = false;

  // Broadcast axes count as the outermost.
  uint64_t distance() const { return static_cast<uint64_t>(stride) - 1; }
};

// Innermost first.
using Axes = SmallVector<Axis, 6>;

// Results lie without gaps, in the order of the axes that are not reduced.
struct Folded {
  const char* data;
  DType dtype;
  Axes axes;
  const char* center = nullptr;
};

void merge_neighbours(Axes& axes) {
  for (int64_t i = axes.size() - 1; i > 0; --i) {
    Axis& inner = axes[i - 1];
    if (axes[i].reduced == inner.reduced && axes[i].stride == inner.size * inner.stride &&
        axes[i].center_stride == inner.size * inner.center_stride) {
      inner.size *= axes[i].size;
      axes.erase_at(i);
    }
  }
}

// Takes out the innermost axis if it fills a few vectors, and else the one that shrinks most.
Axis take_axis_to_fold(Axes& axes) {
  int64_t best = -1;
  for (int64_t i = 0; i < axes.size(); ++i) {
    if (axes[i].reduced && (best < 0 || axes[i].size > axes[best].size)) best = i;
    if (best == 0 && axes[0].size >= 48) break;
  }
  if (best < 0) return {1, 0};
  const Axis axis = axes[best];
  axes.erase_at(best);
  return axis;
}

// Folds one axis, in pieces if it is long. The results for one piece lie together.
class Pass {
 public:
  Pass(const Folded& source, Axis along, const FoldLoops& loops)
      : source_(source), loops_(loops), along_(along), outer_(source.axes) {
    for (Axis& axis : outer_) {
      axis.reduced = false;
      lines_ *= axis.size;
    }
    merge_neighbours(outer_);
    if (!outer_.empty()) {
      across_ = outer_[0];
      outer_.erase_at(0);
    }
    by_rows_ = across_.size == 1 || along_.distance() < across_.distance();
    staged_ = source.dtype != loops.in || (by_rows_ ? along_ : across_).stride != 1;
    length_ = std::min(along_.size, by_rows_ ? kernels::kLongestRow : kernels::kLongestColumn);
    if (staged_) {
      length_ = std::min(length_,
                         kStagedElements / (by_rows_ ? 1 : std::min(across_.size, kStagedWidth)));
    }
    pieces_ = length_ == along_.size ? 1 : ceil_div(along_.size, length_);
  }

  int64_t lines() const { return lines_; }
  int64_t pieces() const { return pieces_; }

  void run(char* out) const {
    if (!staged_ && pieces_ == 1 && outer_.empty() && lines_ * length_ < 2 * kFoldGrain) {
      return fold_tile({out, source_.data, lines_, length_, 0, source_.center}, nullptr);
    }
    const int64_t width = staged_ ? kStagedElements / length_ : kWidestTile;
    // Threads take whole vectors of columns, so that they seldom share a cache line.
    const int64_t unit = by_rows_ ? 1 : std::min<int64_t>(64, across_.size);
    const int64_t units = ceil_div(across_.size, unit);
    const int64_t bands = lines_ / across_.size;
    const int64_t grain = ceil_div(kFoldGrain, unit * (length_ + 16));
    parallel_for(pieces_ * bands * units, grain, [&](int64_t begin, int64_t end) {
      const Scratch<char> stage(
          staged_ ? std::min(width, across_.size) * length_ * size_of(loops_.in) : 1);
      while (begin < end) {
        const int64_t first = begin % units * unit;
        const int64_t count =
            std::min({width / unit * unit, (end - begin) * unit, across_.size - first});
        fold_tile(locate(out, begin / units / bands, begin / units % bands, first, count),
                  stage.data());
        begin += ceil_div(count, unit);
      }
    });
  }

 private:
  FoldTile locate(char* out, int64_t piece, int64_t band, int64_t first, int64_t count) const {
    FoldTile tile;
    tile.out = out + (piece * lines_ + band * across_.size + first) * size_of(loops_.out);
    tile.start = piece * length_;
    tile.count = count;
    tile.length = std::min(length_, along_.size - tile.start);
    int64_t offset = tile.start * along_.stride + first * across_.stride;
    int64_t center = first * across_.center_stride;
    for (const Axis& axis : outer_) {
      offset += band % axis.size * axis.stride;
      center += band % axis.size * axis.center_stride;
      band /= axis.size;
    }
    tile.in = source_.data + offset * size_of(source_.dtype);
    if (source_.center) tile.center = source_.center + center * size_of(loops_.center);
    return tile;
  }

  void fold_tile(FoldTile tile, char* stage) const {
    tile.center_step = across_.center_stride;
    tile.stride = (by_rows_ ? across_ : along_).stride;
    if (staged_) {
      const int64_t rows = by_rows_ ? tile.count : tile.length;
      const int64_t columns = by_rows_ ? tile.length : tile.count;
      const int64_t step = (by_rows_ ? along_ : across_).stride;
      const int64_t from = size_of(source_.dtype);
      const int64_t to = size_of(loops_.in);
      const bool is_one_run = tile.stride == columns * step;
      kernels::cast_plane({stage, loops_.in, to, columns * to},
                          {static_cast<char*>(const_cast<void*>(tile.in)), source_.dtype,
                           step * from, tile.stride * from},
                          is_one_run ? 1 : rows, is_one_run ? rows * columns : columns);
      tile.in = stage;
      tile.stride = columns;
    }
    (by_rows_ ? loops_.rows : loops_.columns)(tile);
  }

  const Folded& source_;
  const FoldLoops& loops_;
  Axis along_;
  Axis across_;
  Axes outer_;
  int64_t lines_ = 1;
  int64_t length_;
  int64_t pieces_;
  bool by_rows_;
  bool staged_;
};

// Each pass folds what the one before it left, which makes long sums a cascade.
void fold_into(char* out, Folded& source, const FoldLoops& loops) {
  merge_neighbours(source.axes);
  const Pass pass(source, take_axis_to_fold(source.axes), loops);
  if (pass.pieces() == 1 && std::ranges::none_of(source.axes, &Axis::reduced)) return pass.run(out);

  const Scratch<char> partial(pass.lines() * pass.pieces() * size_of(loops.out));
  pass.run(partial.data());
  Folded rest{partial.data(), loops.out, {}};
  int64_t stride = 1;
  for (const Axis& axis : source.axes) {
    rest.axes.push_back({axis.size, stride, 0, axis.reduced});
    stride *= axis.size;
  }
  if (pass.pieces() > 1) rest.axes.push_back({pass.pieces(), stride, 0, true});
  fold_into(out, rest, kernels::fold_loops(loops.merge, loops.out));
}

}  // namespace

Reduction::Reduction(Ints sizes, Ints dims, bool keepdim)
    : sizes_(sizes), reduced_(sizes.size(), dims.empty()), keepdim_(keepdim) {
  if (!dims.empty()) {
    for (const int64_t d : wrap_dims(dims, sizes.size())) {
      if (!sizes.empty()) reduced_[d] = true;
    }
  }
  for (int64_t d = 0; d < sizes.size(); ++d) {
    if (reduced_[d]) count_ = checked_mul(count_, sizes[d]);
  }
}

void Reduction::check_not_empty() const {
  check<ErrorKind::Index>(count_ > 0, "cannot reduce a dimension of size 0, in shape {}",
                          Ints(sizes_));
}

Dims Reduction::sizes_with(bool keepdim) const {
  Dims sizes;
  for (int64_t d = 0; d < sizes_.size(); ++d) {
    if (keepdim || !reduced_[d]) sizes.push_back(reduced_[d] ? 1 : sizes_[d]);
  }
  return sizes;
}

Tensor Reduction::fold(const Tensor& self, Fold fold, DType as, const Tensor& center) const {
  const FoldLoops loops = kernels::fold_loops(fold, as);
  const Tensor out = allocate(result_sizes(), self.options(loops.out));
  if (!out.has_data()) return out;
  if (count_ == 0) {
    loops.columns({out.bytes(), nullptr, out.numel()});
    return out;
  }

  // Sorts the axes by stride. For now `center_stride` is the stride in `out`.
  Folded source{self.bytes(), self.dtype(), {}};
  bool in_order = true;
  for (int64_t d = self.dim() - 1, out_stride = 1; d >= 0; --d) {
    if (sizes_[d] == 1) continue;
    const Axis axis{sizes_[d], self.strides()[d], reduced_[d] ? 0 : out_stride, reduced_[d]};
    if (!axis.reduced) out_stride *= axis.size;
    int64_t place = source.axes.size();
    for (; place > 0 && source.axes[place - 1].distance() > axis.distance(); --place) {
      in_order &= axis.reduced || source.axes[place - 1].reduced;
    }
    source.axes.insert_at(place, axis);
  }

  // Results come in the input's order, so where that is another they pass through a copy.
  Tensor target = out;
  Tensor centers = packed(center, loops.center);
  Tensor permuted;
  if (!in_order) {
    Dims sizes;
    Dims strides;
    for (const Axis& axis : source.axes) {
      if (axis.reduced) continue;
      sizes.insert_at(0, axis.size);
      strides.insert_at(0, axis.center_stride);
    }
    permuted = restrided(out, sizes, strides, 0);
    target = allocate(sizes, out.options());
    if (center.defined()) centers = packed(restrided(centers, sizes, strides, centers.offset()));
  }
  int64_t center_stride = center.defined() ? 1 : 0;
  for (Axis& axis : source.axes) {
    if (axis.reduced) continue;
    axis.center_stride = center_stride;
    center_stride *= axis.size;
  }
  if (center.defined()) source.center = centers.bytes();
  fold_into(target.bytes(), source, loops);
  if (!in_order) copy_elements(permuted, target);
  return out;
}

Tensor Reduction::restore(const Tensor& result) const {
  return keepdim_ || result.dim() == 0 ? result : view(result, sizes_with(true));
}

Tensor Reduction::spread(const Tensor& result) const { return expand(restore(result), sizes_); }

Tensor Reduction::share(const Tensor& grad, const Tensor& self, const Tensor& result) const {
  const Tensor value = restore(result);
  Tensor chosen = self == value;
  if (is_anywhere(value != value).value_or(true)) {
    chosen = where(value != value, self != self, chosen);
  }
  return where(chosen, restore(grad) / sum_to(chosen, value.sizes()), 0);
}

Dims Reduction::kept_then_reduced() const {
  Dims order = all_dims(sizes_.size());
  std::stable_partition(order.begin(), order.end(), [&](int64_t d) { return !reduced_[d]; });
  return order;
}

Tensor Reduction::gather_last(const Tensor& self) const {
  return reshape(permute(self, kept_then_reduced()), joined(sizes_with(false), count_));
}

Tensor Reduction::scatter_last(const Tensor& merged) const {
  const Dims order = kept_then_reduced();
  Dims sizes;
  Dims inverse(order.size());
  for (const int64_t d : order) {
    inverse[d] = sizes.size();
    sizes.push_back(sizes_[d]);
  }
  return permute(reshape(merged, sizes), inverse);
}

Tensor rounded_to(const Tensor& self, DType dtype) {
  const bool is_exact =
      self.dtype() == dtype || (!is_half(dtype) && promote(self.dtype(), dtype) == dtype);
  return is_exact ? self : packed(self, dtype);
}

}  // namespace rushlight
