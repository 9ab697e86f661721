// What Python's bindings do around the operators, for scripts: tensors from and to lists, the
// parts of indexing that depend on a rank, and autograd.
#include <array>

#include "autograd/engine.h"
#include "graph/builtins/tables.h"
#include "graph/codes.h"
#include "graph/containers.h"
#include "graph/node_kinds.h"
#include "ops/ops.h"

namespace rushlight::graph {
namespace {

bool is_sequence(const Datum& datum) {
  return datum.is(DatumKind::List) || datum.is(DatumKind::Tuple);
}

void gather_numbers(const Datum& data, Ints sizes, std::vector<Scalar>& numbers) {
  if (sizes.empty()) {
    check<ErrorKind::Value>(!is_sequence(data), "the nested lists are not all equally deep");
    numbers.push_back(data.is_tensor() ? item(data.tensor()) : data.scalar());
    return;
  }
  check<ErrorKind::Value>(is_sequence(data) && std::ssize(data.items()) == sizes[0],
                          "expected a sequence of length {} among the nested lists", sizes[0]);
  const Descent descent;
  for (const Datum& part : data.items()) gather_numbers(part, sizes.drop_first(), numbers);
}

void tensor_from_data(Call& call) {
  Dims sizes;
  const Datum* first = &call[0];
  while (first && is_sequence(*first)) {
    check(sizes.size() < kMaxNesting, "the lists nest more than {} deep", kMaxNesting);
    sizes.push_back(std::ssize(first->items()));
    first = first->items().empty() ? nullptr : first->items().data();
  }
  std::vector<Scalar> numbers;
  gather_numbers(call[0], sizes, numbers);
  Scalar widest = numbers.empty() ? Scalar(0.0) : numbers[0];
  for (const Scalar& number : numbers) {
    if (number.category() > widest.category()) widest = number;
  }
  DType dtype = widest.natural_dtype();
  if (first && first->is_tensor() && item(first->tensor()).category() == widest.category()) {
    dtype = first->tensor().dtype();
  }
  if (!call[1].is_none()) dtype = dtype_coded(call[1].integer());
  // Not through the dispatch, since a layer might give a tensor without memory.
  const Tensor result = allocate(sizes, {dtype, DeviceType::CPU});
  for (size_t i = 0; i < numbers.size(); ++i) {
    numbers[i].check_fits(dtype);
    numbers[i].store(result.bytes() + i * result.itemsize(), dtype);
  }
  call.give(to(result, call[2].is_none() ? default_device() : call[2].device()));
}

Datum nested_list(const Tensor& tensor, int64_t dim, int64_t offset, const Datum& category) {
  if (dim < tensor.dim()) {
    const Descent descent;
    check<ErrorKind::OutOfMemory>(static_cast<size_t>(tensor.size(dim)) < Data().max_size(),
                                  "a list cannot have {} items", tensor.size(dim));
    Data items(tensor.size(dim));
    for (int64_t i = 0; i < std::ssize(items); ++i) {
      items[i] = nested_list(tensor, dim + 1, offset + i * tensor.stride(dim), category);
    }
    return Datum::list(std::move(items));
  }
  const Scalar value = Scalar::load(tensor.bytes() + offset * tensor.itemsize(), tensor.dtype());
  check<ErrorKind::Type>(
      category.is_none() || static_cast<int64_t>(value.category()) == category.integer(),
      "tolist: the declared type of the items does not suit a tensor of {}", tensor.dtype());
  return value;
}

void to_list(Call& call) {
  const Tensor tensor = to(call[0].tensor(), Device(DeviceType::CPU));
  check(tensor.layout() == Layout::Strided && (tensor.has_data() || tensor.numel() == 0),
        "tolist: the tensor has no plain memory to read");
  check(call[1].is_none() || tensor.dim() == call[1].integer(),
        "tolist: the declared type has {} dimensions, but the tensor has {}", call[1],
        tensor.dim());
  call.give(nested_list(tensor, 0, 0, call[2]));
}

int64_t dims_picked(const Datum& picks) {
  return picks.is_tensor() && picks.tensor().dtype() <= DType::UInt8 ? picks.tensor().dim() : 1;
}

void picks_around_ellipsis(Call& call) {
  int64_t skipped = call[0].tensor().dim();
  for (const int side : {1, 2}) {
    for (const Datum& picks : call[side].items()) skipped -= dims_picked(picks);
  }
  check<ErrorKind::Index>(skipped >= 0, "too many indices for a tensor of shape {}",
                          call[0].tensor().sizes());
  Data all = call[1].items();
  all.resize(all.size() + skipped);
  all.insert(all.end(), call[2].items().begin(), call[2].items().end());
  call.give(Datum::list(std::move(all)));
}

std::vector<Tensor> tensors_in(const Datum& datum) {
  std::vector<Tensor> tensors;
  if (is_sequence(datum)) {
    for (const Datum& item : datum.items()) tensors.push_back(item.optional_tensor());
  } else if (!datum.is_none()) {
    tensors.push_back(datum.tensor());
  }
  return tensors;
}

autograd::BackwardOptions options_at(const Call& call, int64_t first) {
  return {call[first].is_none() ? std::nullopt : std::optional(call[first].boolean()),
          call[first + 1].boolean()};
}

void run_backward(Call& call) {
  autograd::backward(call[0].is_tensor() ? tensors_in(call[0]) : call[0].tensors(),
                     tensors_in(call[1]), options_at(call, 2));
}

void find_gradients(Call& call) {
  const std::vector<Tensor> found = autograd::grad(call[0].tensors(), call[1].tensors(),
                                                   tensors_in(call[2]), options_at(call, 3));
  for (size_t i = 0; i < found.size(); ++i) {
    check(found[i].defined() || call[5].boolean(),
          "grad: the outputs do not depend on input {}; pass allow_unused=True if that is expected",
          i);
  }
  call.give(Datum::tensors(found));
}

const auto kScript = std::to_array<Builtin>({
    {"aten::tensor(Any data, *, int? dtype=None, Device? device=None) -> Tensor", tensor_from_data},
    {"prim::tolist(Tensor self, int? rank=None, int? category=None) -> Any", to_list},
    {"prim::dims_picked(Tensor picks) -> int", [](Call& call) { call.give(dims_picked(call[0])); }},
    {"prim::picks_around_ellipsis(Tensor self, Tensor?[](a) before, Tensor?[](b) after) -> "
     "Tensor(*)?[]",
     picks_around_ellipsis},
    {"prim::equal(Any a, Any b) -> bool",
     [](Call& call) { call.give(is_equal(call[0], call[1])); }},
    {"aten::Complex(Scalar real, Scalar imag=0) -> complex",
     [](Call& call) { call.give(Scalar(Complex128(call[0].real(), call[1].real()))); }},
    {"prim::index(Device self) -> int?",
     [](Call& call) {
       const int64_t index = call[0].device().index;  // NOLINT(bugprone-signed-char-misuse)
       call.give(index < 0 ? Datum() : Datum(index));
     }},
    {"aten::backward(Tensor self, Tensor? gradient=None, bool? retain_graph=None, bool "
     "create_graph=False) -> ()",
     run_backward, true},
    {"aten::backward.list(Tensor[] tensors, Tensor?[]? grad_tensors=None, bool? retain_graph=None, "
     "bool create_graph=False) -> ()",
     run_backward, true},
    {"aten::grad(Tensor[] outputs, Tensor[] inputs, Tensor?[]? grad_outputs=None, bool? "
     "retain_graph=None, bool create_graph=False, bool allow_unused=False) -> Tensor(*)?[]",
     find_gradients, true},
    {"aten::is_grad_enabled() -> bool", [](Call& call) { call.give(is_grad_enabled()); }, true},
    {"aten::set_grad_enabled(bool enabled) -> ()",
     [](Call& call) { set_excluded(Layer::Autograd, !call[0].boolean()); }, true},
});

}  // namespace

Span<Builtin> script_builtins() { return kScript; }

}  // namespace rushlight::graph
