#include "graph/fuser/assemble.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "graph/codes.h"
#include "graph/fuser/kernel.h"
#include "graph/operators.h"
#include "kernels/fold.h"
#include "ops/pointwise_types.h"

namespace rushlight::graph::fuser {
namespace {

using Instruction = Kernel::Instruction;

kernels::Fold fold_of(Role role) {
  if (role == Role::Max) return kernels::Fold::Max;
  if (role == Role::Min) return kernels::Fold::Min;
  return role == Role::Sum || role == Role::Mean ? kernels::Fold::Sum : kernels::Fold::WideSquares;
}

template <class T>
int position_in(std::vector<T>& list, const T& item) {
  const auto found = std::find(list.begin(), list.end(), item);
  const auto position = static_cast<int>(found - list.begin());
  if (found == list.end()) list.push_back(item);
  return position;
}

class Assembler {
 public:
  Assembler(Span<Node*> nodes, const Domain& domain, Examples& examples)
      : nodes_(nodes), domain_(domain), examples_(examples) {}

  void run() {
    kernel_->order = domain_.order;
    for (Node* node : nodes_) add_instruction(*node);
    number_registers();
    assign_buffers();

    const InsertBefore here(nodes_.back());
    Node* fused = nodes_.back()->graph().insert("prim::FusedKernel", inputs_);
    for (const Kernel::Output& output : kernel_->outputs) {
      Value* old = nodes_[output.instruction]->output();
      Value* fresh = fused->add_output(old->type);
      examples_.set(fresh->id(), examples_[old]);
      old->replace_uses_with(fresh);
    }
    fused->set("kernel", Datum::opaque(std::move(kernel_)));
    for (int64_t i = nodes_.size() - 1; i >= 0; --i) nodes_[i]->destroy();
  }

 private:
  // Until all are counted, registers of each kind are numbered apart.
  enum class Source : uint8_t { Tensor, Number, Result };

  int instruction_of(const Node* node) const {
    const auto* found = std::find(nodes_.begin(), nodes_.end(), node);
    return found == nodes_.end() ? -1 : static_cast<int>(found - nodes_.begin());
  }

  void add_instruction(Node& node) {
    const int index = static_cast<int>(kernel_->instructions.size());
    Instruction& step = kernel_->instructions.emplace_back();
    step.op = tensor_op_of(node);
    step.role = role_of(*step.op);
    const Tensor& result = examples_[node.output()].tensor();
    step.is_per_row = result.sizes() != domain_.sizes;
    const bool lacks_last = result.dim() < domain_.sizes.size();
    step.types.result = result.dtype();
    if (step.role == Role::Pointwise) {
      add_pointwise(step, node, lacks_last);
    } else {
      add_operand(step, node, 0, step.role == Role::Convert && lacks_last);
      if (step.role != Role::Convert) add_reduction(step, node);
    }
    kernel_->cost += step.is_per_row || step.role != Role::Pointwise ? 1 : step.op->pointwise->cost;
    const int64_t widest = std::max(size_of(step.types.compute), size_of(step.types.result));
    kernel_->widest_element = std::max(kernel_->widest_element, widest);

    const auto is_outside = [&](const Use& use) { return instruction_of(use.user) < 0; };
    if (std::ranges::any_of(node.output()->uses(), is_outside)) {
      step.output = static_cast<int>(kernel_->outputs.size());
      kernel_->outputs.push_back({index, lacks_last, exact_order(result).value()});
    }
  }

  void add_pointwise(Instruction& step, const Node& node, bool lacks_last) {
    std::vector<rushlight::Value> arguments = examples_.arguments_of(node);
    step.types = pointwise_types(*step.op->pointwise, borrow(arguments));
    if (step.types.compute == DType::Float32) step.arithmetic = arithmetic_of(*step.op);
    bool has_changing_number = false;
    for (int i = 0; i < std::ssize(node.inputs()); ++i) {
      add_operand(step, node, i, lacks_last);
      has_changing_number |= is_uniform(examples_[node.input(i)]) && !node.input(i)->constant();
    }
    if (step.op->pointwise->check && has_changing_number) step.checked = std::move(arguments);
  }

  void add_reduction(Instruction& step, const Node& node) {
    const kernels::FoldLoops loops =
        kernels::fold_loops(fold_of(step.role), examples_[node.input()].tensor().dtype());
    step.types.compute = loops.in;
    step.types.loop.out = loops.out;
    if (const Value* correction = input_named(node, "correction")) {
      const Datum& given = examples_[correction];
      step.correction = given.is_none() ? 1 : given.real();
    }
    kernel_->reduces = true;
    // A row has two elements or more, so that a buffer of this width holds a double for each.
    kernel_->widest_element = std::max<int64_t>(kernel_->widest_element, sizeof(float));
  }

  void add_operand(Instruction& step, const Node& node, int argument, bool lacks_last) {
    Value* value = node.input(argument);
    const Datum& example = examples_[value];
    int index = instruction_of(value->node());
    if (index >= 0) {
      sources_.push_back(Source::Result);
    } else if (is_uniform(example)) {
      sources_.push_back(Source::Number);
      index = static_cast<int>(kernel_->numbers.size());
      const bool is_fixed = value->constant() && example.is_number();
      kernel_->numbers.push_back({is_fixed ? -1 : position_in(inputs_, value),
                                  is_fixed ? example.scalar() : Scalar(), instruction_of(&node),
                                  argument});
    } else {
      sources_.push_back(Source::Tensor);
      index = position_in(tensors_, {value, lacks_last});
      if (index == std::ssize(kernel_->tensors)) {
        kernel_->tensors.push_back(
            {position_in(inputs_, value), example.tensor().dtype(), lacks_last});
      }
    }
    step.operands.push_back({index, 0});
  }

  void number_registers() {
    auto source = sources_.begin();
    for (Instruction& step : kernel_->instructions) {
      for (Kernel::Operand& operand : step.operands) {
        if (*source == Source::Number) operand.source += kernel_->first_number();
        if (*source++ == Source::Result) operand.source += kernel_->first_result();
      }
    }
  }

  // A result's buffer is reused after its last use. An input keeps its stage from tile to tile.
  void assign_buffers() {
    std::vector<Instruction>& steps = kernel_->instructions;
    const int first_result = kernel_->first_result();
    std::vector<int> uses_left(steps.size());
    for (const Instruction& step : steps) {
      for (const Kernel::Operand& operand : step.operands) {
        if (operand.source >= first_result) ++uses_left[operand.source - first_result];
      }
    }
    int& count = kernel_->buffer_count = kResultBuffer + 1;
    std::vector<int> free;
    std::map<std::tuple<int, DType, bool>, int> stages;
    for (size_t s = 0; s < steps.size(); ++s) {
      Instruction& step = steps[s];
      if (free.empty()) free.push_back(count++);
      step.buffer = free.back();
      if (uses_left[s] > 0) free.pop_back();
      for (int i = 0; i < step.operands.size(); ++i) {
        Kernel::Operand& operand = step.operands[i];
        if (const int made = operand.source - first_result; made >= 0) {
          operand.stage = i;
          if (--uses_left[made] == 0) free.push_back(steps[made].buffer);
          continue;
        }
        const bool reads_per_row = step.is_per_row && !is_reduction(step.role);
        const auto [entry, is_new] =
            stages.try_emplace({operand.source, step.types.compute, reads_per_row}, count);
        operand.stage = entry->second;
        count += is_new;
      }
    }
  }

  Span<Node*> nodes_;
  const Domain& domain_;
  Examples& examples_;
  Ref<Kernel> kernel_ = make_ref<Kernel>();
  std::vector<Value*> inputs_;
  std::vector<std::pair<Value*, bool>> tensors_;
  // For each operand of each instruction.
  std::vector<Source> sources_;
};

}  // namespace

void Examples::set(int id, Datum example) {
  if (id >= std::ssize(data_)) data_.resize(id + 1);
  data_[id] = std::move(example);
}

std::vector<rushlight::Value> Examples::arguments_of(const Node& node) const {
  const std::vector<Parameter>& parameters = tensor_op_of(node)->schema.arguments;
  std::vector<rushlight::Value> arguments;
  arguments.reserve(parameters.size());
  for (int64_t i = 0; i < std::ssize(parameters); ++i) {
    arguments.push_back(argument_from((*this)[node.input(i)], parameters[i]));
  }
  return arguments;
}

ArgList borrow(Span<rushlight::Value> arguments) {
  ArgList args;
  for (const rushlight::Value& argument : arguments) args.push_back(argument.arg());
  return args;
}

std::optional<Dims> exact_order(const Tensor& tensor) {
  const Ints sizes = tensor.sizes();
  const Ints strides = tensor.strides();
  Dims order = all_dims(tensor.dim());
  // A dimension of size 1 has the stride of the next one out.
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return std::tuple(strides[a], sizes[a], b) < std::tuple(strides[b], sizes[b], a);
  });
  if (strides != strides_in_order(sizes, order)) return std::nullopt;
  return order;
}

void assemble(Span<Node*> nodes, const Domain& domain, Examples& examples) {
  Assembler(nodes, domain, examples).run();
}

}  // namespace rushlight::graph::fuser
