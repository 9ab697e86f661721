#include "core/overlap.h"

namespace rushlight {

void check_writable(const Tensor& output) {
  if (output.is_contiguous()) return;
  for (int64_t d = 0; d < output.dim(); ++d) {
    check(output.size(d) < 2 || output.stride(d) != 0,
          "more than one element of the written tensor (sizes {}, strides {}) refers to a single "
          "memory location: clone() it first",
          output.sizes(), output.strides());
  }
}

// Compares addresses rather than storages, since two storages can wrap one foreign buffer.
bool may_overlap(const Tensor& a, const Tensor& b) {
  if (!a.has_data() || !b.has_data() || a.is_sparse() || b.is_sparse()) return false;
  const auto end_of = [](const Tensor& tensor) {
    const int64_t count =
        tensor.is_contiguous() ? tensor.numel() : extent(tensor.sizes(), tensor.strides());
    return tensor.bytes() + count * tensor.itemsize();
  };
  return a.bytes() < end_of(b) && b.bytes() < end_of(a);
}

bool must_read_first(const Tensor& output, const Tensor& input) {
  if (output.is_same(input) || !may_overlap(output, input)) return false;
  const bool same_start = output.bytes() == input.bytes() && output.itemsize() == input.itemsize();
  const bool same_steps = output.strides() == input.strides();
  if (same_start && same_steps && output.sizes() == input.sizes()) return false;
  const bool same_block = same_start && same_steps && output.numel() == input.numel();
  check(
      same_block || output.storage() != input.storage() || !output.is_dense() || !input.is_dense(),
      "some elements of the input and of the written tensor refer to a single memory "
      "location: clone() the input first");
  return true;
}

}  // namespace rushlight
