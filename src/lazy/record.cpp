#include "lazy/record.h"

#include "core/dispatch.h"
#include "core/stand_in.h"
#include "graph/codes.h"
#include "transforms/levels.h"

namespace rushlight::lazy {

Result results_like(const OpDef& op, Args args, FunctionRef<bool(const Tensor&)> is_replaced) {
  const UnseenCalls unseen;
  transforms::MappedArgs stand_ins(op, args, [&](const Tensor& tensor, int) {
    return is_replaced(tensor) ? stand_in_for(tensor) : tensor;
  });
  for (Arg& arg : stand_ins) {
    if (arg.type() == ArgType::Device) arg = Device(DeviceType::Meta);
  }
  return dispatch(op, stand_ins);
}

Tensor layout_like(const Tensor& tensor) {
  if (!tensor.defined() || (tensor.is_meta() && tensor.offset() == 0 && tensor.is_dense())) {
    return tensor;
  }
  return allocate_strided(tensor.sizes(), dense_strides_like(tensor),
                          {tensor.dtype(), DeviceType::Meta});
}

std::vector<Operand> operands_for(const OpDef& op, Args args, uint32_t written,
                                  const Backend& target,
                                  FunctionRef<Handle(const Tensor&)> value_of) {
  std::vector<Operand> operands;
  operands.reserve(args.size());
  for (int i = 0; i < args.size(); ++i) {
    const auto add = [&](const Arg& arg) {
      Operand& operand = operands.emplace_back();
      if (arg.type() == ArgType::Tensor && !arg.tensor().impl()->is_number) {
        operand.tensor = value_of(arg.tensor());
        operand.is_written = written >> i & 1;
      } else if (arg.type() == ArgType::Device) {
        // A result is on the device of the tensors, which is the CPU for the executor.
        if (op.tensor_arguments == 0) operand.value = Device();
      } else if (!arg.is_none() && arg.type() != ArgType::Generator) {
        operand.value = graph::datum_of(arg);
        operand.varies = target.takes_at_run_time(op, i);
      }
    };
    if (args[i].type() != ArgType::Tensors) {
      add(args[i]);
      continue;
    }
    operands.emplace_back().items = static_cast<int>(args[i].tensors().size());
    for (const Tensor& tensor : args[i].tensors()) add(tensor);
  }
  return operands;
}

}  // namespace rushlight::lazy
