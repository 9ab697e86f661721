// Operators that copy a tensor's elements into another order, or several times over.
#include <algorithm>
#include <vector>

#include "ops/define.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

constexpr int64_t kLeastTiledRow = 64;

Tensor flip_kernel(const Tensor& self, Ints dims) {
  const Dims flipped = wrap_dims(dims, self.dim());
  Tensor out = empty_like(self);
  if (!out.has_data()) return out;
  // Negative strides are no tensor's, but the copying loop follows them.
  Dims strides(self.strides());
  int64_t offset = self.offset();
  for (const int64_t d : self.dim() == 0 ? Ints() : Ints(flipped)) {
    offset += (self.size(d) - 1) * strides[d];
    strides[d] = -strides[d];
  }
  copy_elements(out, restrided(self, self.sizes(), strides, offset));
  return out;
}

template <int kDim>
Tensor flipped_along(const Tensor& self) {
  check(self.dim() > kDim, "expected at least {} dimensions, but got shape {}", kDim + 1,
        self.sizes());
  return flip(self, kDim);
}

// Copies the two sides of the cut in the first of `dims`, rolling each along the others.
void copy_rolled(const Tensor& to, const Tensor& from, Ints dims, Ints shifts) {
  if (dims.empty()) return copy_elements(to, from);
  const int64_t d = dims[0];
  const auto move_part = [&](int64_t target, int64_t start, int64_t length) {
    Dims sizes(to.sizes());
    sizes[d] = length;
    copy_rolled(restrided(to, sizes, to.strides(), to.offset() + target * to.stride(d)),
                restrided(from, sizes, from.strides(), from.offset() + start * from.stride(d)),
                dims.drop_first(), shifts);
  };
  move_part(0, to.size(d) - shifts[d], shifts[d]);
  move_part(shifts[d], 0, to.size(d) - shifts[d]);
}

Tensor roll_kernel(const Tensor& self, Ints shifts, Ints dims) {
  if (dims.empty() && shifts.size() == 1) {
    return view(roll_kernel(reshape(self, -1), shifts, 0), self.sizes());
  }
  check(!shifts.empty() && shifts.size() == dims.size(),
        "the shifts {} do not match the dimensions {}", shifts, dims);
  if (self.numel() == 0) return clone(self);
  Dims total(self.dim(), 0);
  for (int64_t i = 0; i < dims.size(); ++i) {
    const int64_t size = self.size(dims[i]);
    int64_t& shift = total[wrap_dim(dims[i], self.dim())];
    shift = (shift + shifts[i] % size + size) % size;
  }
  Dims moved;
  for (int64_t d = 0; d < self.dim(); ++d) {
    if (total[d] != 0) moved.push_back(d);
  }
  Tensor out = allocate(self.sizes(), self.options(), self.memory_format());
  copy_rolled(out, self, moved, total);
  return out;
}

Tensor rotated(const Tensor& self, int64_t k, Ints dims) {
  check(dims.size() == 2, "a rotation needs 2 dimensions, but got {}", dims);
  check(self.dim() >= 2 && wrap_dim(dims[0], self.dim()) != wrap_dim(dims[1], self.dim()),
        "{} are not two different dimensions of the shape {}", dims, self.sizes());
  const int64_t turns = k & 3;
  if (turns == 0) return clone(self, MemoryFormat::Contiguous);
  if (turns == 2) return flip(self, dims);
  return transpose(flip(self, dims[turns == 1 ? 1 : 0]), dims[0], dims[1]);
}

// Each dimension of `sizes` is preceded by one that numbers its copies.
Dims interleaved(Ints repeats, Ints sizes, int64_t missing) {
  Dims both;
  for (int64_t d = 0, lead = repeats.size() - sizes.size(); d < repeats.size(); ++d) {
    both.append({repeats[d], d < lead ? missing : sizes[d - lead]});
  }
  return both;
}

Tensor repeat_kernel(const Tensor& self, Ints repeats) {
  check(repeats.size() >= self.dim(), "the repeats {} are fewer than the dimensions of {}", repeats,
        self.sizes());
  check(std::ranges::none_of(repeats, [](int64_t count) { return count < 0; }),
        "the repeats {} include a negative one", repeats);
  const Dims tiles = interleaved(repeats, self.sizes(), 1);
  Dims sizes;
  for (int64_t d = 0; d < tiles.size(); d += 2)
    sizes.push_back(checked_mul(tiles[d], tiles[d + 1]));
  const int64_t across = repeats.empty() ? 1 : repeats.back();
  if (self.dim() > 1 && self.numel() > kParallelGrain && across > 1 &&
      sizes.back() < kLeastTiledRow) {
    // Tiles this narrow would spend their time being started, whereas cat goes down whole bands.
    const Tensor wide = packed(cat(std::vector(across, self), -1));
    const bool is_done = product(sizes) == wide.numel();
    return is_done ? view(wide, sizes) : repeat_kernel(wide, joined(repeats.drop_last(), 1));
  }
  Tensor out = allocate(sizes, self.options());
  const Dims strides = interleaved(Dims(repeats.size(), 0), self.strides(), 0);
  copy_elements(restrided(out, tiles, contiguous_strides(tiles), 0),
                restrided(self, tiles, strides, self.offset()));
  return out;
}

Tensor repeat_gradient(const Tensor& grad, Ints sizes, Ints repeats) {
  const Tensor tiles = reshape(grad, interleaved(repeats, sizes, 1));
  return reshape(sum_to(tiles, interleaved(Dims(repeats.size(), 1), sizes, 1)), sizes);
}

// Each position of `repeats`, as often as it says.
Tensor repeated_positions(const Tensor& repeats, std::optional<int64_t> output_size) {
  check(repeats.dim() == 1, "the repeats must be a vector, but have shape {}", repeats.sizes());
  if (repeats.dtype() != DType::Int64 && repeats.dtype() != DType::Int32) {
    fail_unsupported(repeats.dtype());
  }
  if (repeats.is_meta()) {
    check(output_size.has_value(), "meta repeats need an output_size");
    return allocate(*output_size, repeats.options());
  }
  const Tensor wide = packed(repeats, DType::Int64);
  const Ints counts(wide.data<int64_t>(), wide.numel());
  int64_t total = 0;
  for (const int64_t count : counts) {
    check(count >= 0, "the repeats cannot be negative, but one is {}", count);
    total = checked_add(total, count);
  }
  check(output_size.value_or(total) == total, "output_size is {}, but the repeats sum to {}",
        output_size.value_or(0), total);
  const Tensor positions = allocate(total, wide.options());
  int64_t* next = positions.data<int64_t>();
  for (int64_t i = 0; i < counts.size(); ++i) next = std::fill_n(next, counts[i], i);
  return packed(positions, repeats.dtype());
}

Tensor repeated_unevenly(const Tensor& self, const Tensor& repeats, std::optional<int64_t> dim,
                         std::optional<int64_t> output_size) {
  const Tensor input = dim ? self : flatten(self);
  const int64_t length = input.size(dim.value_or(0));
  check(repeats.dim() <= 1 && (repeats.numel() == 1 || repeats.numel() == length),
        "repeats of shape {} do not fit a dimension of size {}", repeats.sizes(), length);
  return index_select(input, dim.value_or(0),
                      repeat_interleave(expand(repeats, length), output_size));
}

Tensor repeated_evenly(const Tensor& self, int64_t repeats, std::optional<int64_t> dim,
                       std::optional<int64_t> output_size) {
  check(repeats >= 0, "the repeats cannot be negative, but they are {}", repeats);
  const Tensor input = dim ? self : flatten(self);
  const int64_t d = wrap_dim(dim.value_or(0), input.dim());
  const int64_t total = checked_mul(input.size(d), repeats);
  check(output_size.value_or(total) == total, "output_size is {}, but the repeats sum to {}",
        output_size.value_or(0), total);
  Dims sizes(input.sizes());
  sizes.insert_at(d + 1, repeats);
  return flatten(clone(expand(unsqueeze(input, d + 1), sizes), MemoryFormat::Contiguous), d, d + 1);
}

}  // namespace

const Op flip_op = primitive("flip(Tensor self, int[] dims) -> Tensor", flip_kernel)
                       .gradient("self", "grad, dims",
                                 [](const Tensor& grad, Ints dims) { return flip(grad, dims); });

const Op flipud_op = composite("flipud(Tensor self) -> Tensor", flipped_along<0>);
const Op fliplr_op = composite("fliplr(Tensor self) -> Tensor", flipped_along<1>);

const Op roll_op =
    primitive("roll(Tensor self, int[1] shifts, int[1] dims=[]) -> Tensor", roll_kernel)
        .gradient("self", "grad, shifts, dims", [](const Tensor& grad, Ints shifts, Ints dims) {
          Dims back;
          for (const int64_t shift : shifts)
            back.push_back(-(shift % std::max<int64_t>(grad.numel(), 1)));
          return roll(grad, back, dims);
        });

const Op rot90_op = composite("rot90(Tensor self, int k=1, int[] dims=[0, 1]) -> Tensor", rotated);

const Op repeat_op = primitive("repeat(Tensor self, int[] repeats) -> Tensor", repeat_kernel)
                         .gradient("self", "grad, self.sizes, repeats", repeat_gradient)
                         .method_only();

const Op tile_op =
    composite("tile(Tensor self, int[] dims) -> Tensor", [](const Tensor& self, Ints dims) {
      return repeat(self, joined(Dims(std::max<int64_t>(self.dim() - dims.size(), 0), 1), dims));
    });

const Op repeat_positions_op =
    primitive("repeat_interleave.Tensor(Tensor repeats, *, int? output_size=None) -> Tensor",
              repeated_positions);

const Op repeat_unevenly_op = composite(
    "repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, int? "
    "output_size=None) -> Tensor",
    repeated_unevenly);

const Op repeat_evenly_op = composite(
    "repeat_interleave.self_int(Tensor self, int repeats, int? dim=None, *, int? output_size=None) "
    "-> Tensor",
    repeated_evenly);

}  // namespace rushlight
