// Questions about tensors and devices, conversions to and from numbers, and waiting for a task.
#include <array>

#include "autograd/history.h"
#include "graph/builtins/tables.h"
#include "graph/codes.h"
#include "graph/future.h"
#include "ops/ops.h"

namespace rushlight::graph {
namespace {

// The body may refer to the tensor as `self`.
#define RUSHLIGHT_ASK(body)                \
  [](Call& call) {                         \
    const Tensor& self = call[0].tensor(); \
    call.give(body);                       \
  }

void to_int(Call& call) {
  const Scalar value = item(call[0].tensor());
  value.check_fits(DType::Int64);
  call.give(value.to<int64_t>());
}

void to_index(Call& call) {
  check<ErrorKind::Type>(!is_inexact(call[0].tensor().dtype()),
                         "a tensor of {} cannot stand for an int", call[0].tensor().dtype());
  to_int(call);
}

void to_float(Call& call) { call.give(item(call[0].tensor()).to<double>()); }

Tensor with_own_version(const Tensor& tensor) {
  Tensor data = detach(tensor);
  data.impl()->own_version = make_ref<VersionCounter>();
  return data;
}

int64_t length_of(const Tensor& tensor) {
  check<ErrorKind::Type>(tensor.dim() > 0, "len() of a 0-d tensor");
  return tensor.size(0);
}

const auto kTensors = std::to_array<Builtin>({
    {"aten::size(Tensor self) -> int[]", RUSHLIGHT_ASK(Datum::ints(self.sizes()))},
    {"aten::size.int(Tensor self, int dim) -> int", RUSHLIGHT_ASK(self.size(call[1].integer()))},
    {"aten::stride(Tensor self) -> int[]", RUSHLIGHT_ASK(Datum::ints(self.strides()))},
    {"aten::stride.int(Tensor self, int dim) -> int", RUSHLIGHT_ASK(self.stride(call[1].integer()))},
    {"aten::storage_offset(Tensor self) -> int", RUSHLIGHT_ASK(self.offset())},
    {"aten::dim(Tensor self) -> int", RUSHLIGHT_ASK(self.dim())},
    {"aten::numel(Tensor self) -> int", RUSHLIGHT_ASK(self.numel())},
    {"aten::len.Tensor(Tensor self) -> int", RUSHLIGHT_ASK(length_of(self))},
    {"aten::element_size(Tensor self) -> int", RUSHLIGHT_ASK(self.itemsize())},
    {"aten::get_device(Tensor self) -> int", RUSHLIGHT_ASK(int64_t{self.device().index})},
    {"aten::is_contiguous(Tensor self, MemoryFormat memory_format=contiguous_format) -> bool",
     RUSHLIGHT_ASK(self.is_contiguous(memory_format_coded(call[1].integer())))},
    {"aten::is_floating_point(Tensor self) -> bool", RUSHLIGHT_ASK(is_floating(self.dtype()))},
    {"aten::is_complex(Tensor self) -> bool", RUSHLIGHT_ASK(is_complex(self.dtype()))},
    {"prim::dtype(Tensor self) -> int", RUSHLIGHT_ASK(code_of(self.dtype()))},
    {"prim::layout(Tensor self) -> int", RUSHLIGHT_ASK(code_of(self.layout()))},
    {"prim::device(Tensor self) -> Device", RUSHLIGHT_ASK(self.device())},
    {"prim::requires_grad(Tensor self) -> bool", RUSHLIGHT_ASK(self.requires_grad())},
    {"prim::is_cpu(Tensor self) -> bool", RUSHLIGHT_ASK(self.device().type == DeviceType::CPU)},
    {"prim::is_cuda(Tensor self) -> bool", RUSHLIGHT_ASK(self.device().type == DeviceType::CUDA)},
    {"prim::is_meta(Tensor self) -> bool", RUSHLIGHT_ASK(self.is_meta())},
    {"prim::is_sparse(Tensor self) -> bool", RUSHLIGHT_ASK(self.layout() == Layout::SparseCoo)},
    {"prim::is_quantized(Tensor self) -> bool", RUSHLIGHT_ASK(self.is_quantized())},
    {"prim::data(Tensor(a) self) -> Tensor(a)", RUSHLIGHT_ASK(with_own_version(self))},
    {"prim::grad(Tensor self) -> Tensor(*)?", RUSHLIGHT_ASK(autograd::grad_of(self)), true},
    {"aten::requires_grad_(Tensor(a!) self, bool requires_grad=True) -> Tensor(a!)",
     RUSHLIGHT_ASK(autograd::set_requires_grad(self, call[1].boolean())), true},

    {"aten::Int.Tensor(Tensor a) -> int", to_int},
    {"aten::Float.Tensor(Tensor a) -> float", to_float},
    {"aten::Bool.Tensor(Tensor a) -> bool", RUSHLIGHT_ASK(is_nonzero(self))},
    {"aten::IntImplicit(Tensor a) -> int", to_index},
    {"aten::FloatImplicit(Tensor a) -> float", to_float},
    {"aten::ScalarImplicit(Tensor a) -> Scalar", RUSHLIGHT_ASK(item(self))},
    {"prim::NumToTensor(Scalar a) -> Tensor",
     [](Call& call) {
       const Scalar value = call[0].scalar();
       call.give(scalar_tensor(value, {value.exact_dtype(), DeviceType::CPU}));
     }},

    {"aten::device(str name) -> Device", [](Call& call) { call.give(call[0].device()); }},
    {"prim::type(Device self) -> str", [](Call& call) { call.give(std::string(name_of(call[0].device().type))); }},
    {"aten::eq.device(Device a, Device b) -> bool", [](Call& call) { call.give(call[0].device() == call[1].device()); }},
    {"aten::ne.device(Device a, Device b) -> bool", [](Call& call) { call.give(call[0].device() != call[1].device()); }},

    {"aten::wait(Future(t)(*) self) -> t(*)", [](Call& call) { call.give(call[0].future().wait()); }, true},
});

}  // namespace

Span<Builtin> tensor_builtins() { return kTensors; }

}  // namespace rushlight::graph
