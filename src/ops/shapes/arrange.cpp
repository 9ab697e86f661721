// NumPy's ways to rearrange, split and stack tensors, written in the basic views and cat.
#include <algorithm>
#include <vector>

#include "ops/define.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

template <class Change>
std::vector<Tensor> each_of(Tensors tensors, const Change& change) {
  std::vector<Tensor> changed;
  changed.reserve(tensors.size());
  for (const Tensor& tensor : tensors) changed.push_back(change(tensor));
  return changed;
}

Tensor moved(const Tensor& self, Ints source, Ints destination) {
  check(source.size() == destination.size(), "cannot move the dimensions {} to the places {}",
        source, destination);
  const Dims from = wrap_dims(source, self.dim());
  const Dims to = wrap_dims(destination, self.dim());
  if (self.dim() == 0) return alias(self);
  Dims order(self.dim(), -1);
  for (int64_t i = 0; i < from.size(); ++i) order[to[i]] = from[i];
  for (int64_t next = 0; int64_t & dim : order) {
    if (dim >= 0) continue;
    while (Ints(from).contains(next)) ++next;
    dim = next++;
  }
  return permute(self, order);
}

// A vector becomes a row, and a third dimension goes last.
template <int kRank>
Tensor at_least(const Tensor& self) {
  if (self.dim() >= kRank) return self;
  return at_least<kRank>(unsqueeze(self, self.dim() == 2 ? 2 : 0));
}

template <int kRank>
std::vector<Tensor> each_at_least(Tensors tensors) {
  check(!tensors.empty(), "expected a non-empty list of tensors");
  return each_of(tensors, at_least<kRank>);
}

int64_t split_length(const Tensor& self, int64_t dim) {
  check(self.dim() > 0, "expected a tensor with at least 1 dimension");
  return self.size(dim);
}

std::vector<Tensor> split_evenly(const Tensor& self, int64_t sections, int64_t dim) {
  const int64_t length = split_length(self, dim);
  check(sections > 0, "the number of sections must be positive, but it is {}", sections);
  Dims lengths(sections, length / sections);
  for (int64_t i = 0; i < length % sections; ++i) ++lengths[i];
  std::vector<Tensor> parts;
  for (int64_t start = 0; const int64_t own : lengths) {
    parts.push_back(slice(self, dim, start, start + own));
    start += own;
  }
  return parts;
}

std::vector<Tensor> split_at(const Tensor& self, Ints cuts, int64_t dim) {
  std::vector<Tensor> parts;
  for (int64_t start = 0; const int64_t end : joined(cuts, split_length(self, dim))) {
    parts.push_back(slice(self, dim, start, end));
    start = end;
  }
  return parts;
}

std::vector<Tensor> split_by_tensor(const Tensor& self, const Tensor& cuts, int64_t dim) {
  check(cuts.dtype() == DType::Int64 && cuts.dim() <= 1,
        "expected a number or a vector of int64, but got {} of shape {}", cuts.dtype(),
        cuts.sizes());
  const Tensor list = packed(cuts);
  const Ints values(list.data<int64_t>(), list.numel());
  return cuts.dim() == 0 ? split_evenly(self, values[0], dim) : split_at(self, values, dim);
}

// The dimension that vsplit (0), hsplit (1) or dsplit (2) cuts.
int64_t named_dim(const Tensor& self, int64_t dim) {
  const int64_t least = dim == 0 ? 2 : 2 * dim - 1;
  check(self.dim() >= least, "expected at least {} dimensions, but got shape {}", least,
        self.sizes());
  return std::min(dim, self.dim() - 1);
}

template <int kDim>
std::vector<Tensor> equal_sections(const Tensor& self, int64_t sections) {
  const int64_t d = named_dim(self, kDim);
  check(sections > 0 && self.size(d) % sections == 0,
        "dimension {} of size {} does not split into {} equal sections", d, self.size(d), sections);
  return split_evenly(self, sections, d);
}

template <int kDim>
std::vector<Tensor> sections_at(const Tensor& self, Ints cuts) {
  return split_at(self, cuts, named_dim(self, kDim));
}

std::vector<Tensor> grids_of(Tensors axes, std::string_view indexing) {
  check(!axes.empty(), "expected a non-empty list of tensors");
  check(indexing == "ij" || indexing == "xy", "indexing must be 'ij' or 'xy', but it is '{}'",
        indexing);
  Dims places = all_dims(axes.size());
  if (indexing == "xy" && axes.size() > 1) std::swap(places[0], places[1]);
  Dims sizes;
  for (const int64_t i : places) {
    check(axes[i].dim() <= 1, "expected vectors, but got shape {}", axes[i].sizes());
    check(axes[i].dtype() == axes[0].dtype(), "expected one dtype, but got {} and {}",
          axes[0].dtype(), axes[i].dtype());
    sizes.push_back(axes[i].numel());
  }
  std::vector<Tensor> grids;
  for (int64_t i = 0; i < axes.size(); ++i) {
    Dims line(axes.size(), 1);
    line[places[i]] = axes[i].numel();
    grids.push_back(expand(view(axes[i], line), sizes));
  }
  return grids;
}

}  // namespace

const Op movedim_one_op =
    composite("movedim.int(Tensor(a) self, int source, int destination) -> Tensor(a)",
              [](const Tensor& self, int64_t source, int64_t destination) {
                return moved(self, source, destination);
              })
        .alias("moveaxis");

const Op movedim_op =
    composite("movedim.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)",
              moved)
        .alias("moveaxis");

const Op narrow_tensor_op =
    composite("narrow.Tensor(Tensor(a) self, int dim, Tensor start, int length) -> Tensor(a)",
              [](const Tensor& self, int64_t dim, const Tensor& start, int64_t length) {
                check(start.dim() == 0 && is_integer(start.dtype()),
                      "start must be an integer with 0 dimensions, but is {} of shape {}",
                      start.dtype(), start.sizes());
                return narrow(self, dim, item(start).to<int64_t>(), length);
              });

const Op broadcast_to_op =
    composite("broadcast_to(Tensor(a) self, int[] size) -> Tensor(a)",
              [](const Tensor& self, Ints size) { return expand(self, size); });

const Op broadcast_tensors_op =
    composite("broadcast_tensors(Tensor(a)[] tensors) -> Tensor(a)[]", [](Tensors tensors) {
      Dims sizes;
      for (const Tensor& tensor : tensors) sizes = broadcast_sizes(sizes, tensor.sizes());
      return each_of(tensors,
                     [&](const Tensor& t) { return t.sizes() == sizes ? t : expand(t, sizes); });
    }).internal();

const Op atleast_1d_op =
    composite("atleast_1d(Tensor(a) self) -> Tensor(a)", at_least<1>).internal();
const Op atleast_2d_op =
    composite("atleast_2d(Tensor(a) self) -> Tensor(a)", at_least<2>).internal();
const Op atleast_3d_op =
    composite("atleast_3d(Tensor(a) self) -> Tensor(a)", at_least<3>).internal();

const Op hstack_op = composite("hstack(Tensor[] tensors) -> Tensor", [](Tensors tensors) {
  const std::vector<Tensor> parts = each_at_least<1>(tensors);
  return cat(parts, parts[0].dim() == 1 ? 0 : 1);
});

const Op vstack_op = composite("vstack(Tensor[] tensors) -> Tensor", [](Tensors tensors) {
                       return cat(each_at_least<2>(tensors), 0);
                     }).alias("row_stack");

const Op dstack_op = composite("dstack(Tensor[] tensors) -> Tensor",
                               [](Tensors tensors) { return cat(each_at_least<3>(tensors), 2); });

const Op column_stack_op =
    composite("column_stack(Tensor[] tensors) -> Tensor", [](Tensors tensors) {
      return hstack(each_of(tensors, [](const Tensor& t) {
        return t.dim() > 1 ? t : reshape(t, {t.numel(), 1});
      }));
    });

const Op tensor_split_tensor_op = composite(
    "tensor_split.tensor_indices_or_sections(Tensor(a -> *) self, Tensor "
    "tensor_indices_or_sections, int dim=0) -> Tensor(a)[]",
    split_by_tensor);
const Op tensor_split_sections_op =
    composite("tensor_split.sections(Tensor(a -> *) self, int sections, int dim=0) -> Tensor(a)[]",
              split_evenly);
const Op tensor_split_indices_op = composite(
    "tensor_split.indices(Tensor(a -> *) self, int[] indices, int dim=0) -> Tensor(a)[]", split_at);

const Op vsplit_op =
    composite("vsplit.int(Tensor(a -> *) self, int sections) -> Tensor(a)[]", equal_sections<0>);
const Op hsplit_op =
    composite("hsplit.int(Tensor(a -> *) self, int sections) -> Tensor(a)[]", equal_sections<1>);
const Op dsplit_op =
    composite("dsplit.int(Tensor(a -> *) self, int sections) -> Tensor(a)[]", equal_sections<2>);
const Op vsplit_at_op =
    composite("vsplit.array(Tensor(a -> *) self, int[] indices) -> Tensor(a)[]", sections_at<0>);
const Op hsplit_at_op =
    composite("hsplit.array(Tensor(a -> *) self, int[] indices) -> Tensor(a)[]", sections_at<1>);
const Op dsplit_at_op =
    composite("dsplit.array(Tensor(a -> *) self, int[] indices) -> Tensor(a)[]", sections_at<2>);

const Op meshgrid_op =
    composite("meshgrid.indexing(Tensor(a)[] tensors, *, str indexing) -> Tensor(a)[]", grids_of)
        .internal();

}  // namespace rushlight
