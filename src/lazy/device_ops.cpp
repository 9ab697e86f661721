#include "lazy/device_ops.h"

#include <algorithm>
#include <unordered_map>

#include "core/deferred.h"
#include "core/dispatch.h"
#include "core/overlap.h"
#include "core/stand_in.h"
#include "lazy/cell.h"
#include "lazy/device.h"
#include "lazy/jobs.h"
#include "lazy/metrics.h"
#include "lazy/native.h"
#include "lazy/record.h"
#include "ops/forms.h"
#include "ops/table.h"
#include "transforms/levels.h"

namespace rushlight::lazy {
namespace {

// Freeing a chain of terms recurses once for each.
constexpr int kDeepestGraph = 4096;
// Recorded work may keep this much alive beyond twice the size of the program's own tensors.
constexpr int64_t kSpareBytes = 128 << 20;
constexpr int64_t kFewestTermsPerCheck = 32;
// Reading this much brings the next check as much nearer as recording a term does.
constexpr int64_t kBytesPerTerm = 128 << 10;

bool is_on_device(const Tensor& tensor) { return is_lazy(tensor.device().type); }

// Runs `body` as the operator's kernel, so that the versions of written tensors advance.
Result run_as_kernel(const OpDef& op, Args args, FunctionRef<Result()> body) {
  const Function kernel(
      [](const void* target, Args /*args*/) {
        return (*static_cast<const FunctionRef<Result()>*>(target))();
      },
      &body);
  return run_kernel(op, kernel, args);
}

uint32_t written_by(const OpDef& op, Args args) {
  if (!transforms::hides_mutation(op, args)) return op.written_arguments;
  return 1U << op.schema.index_of("running_mean") | 1U << op.schema.index_of("running_var");
}

int generator_argument(const OpDef& op) {
  const std::vector<Parameter>& arguments = op.schema.arguments;
  const auto found = std::ranges::find(arguments, ArgType::Generator, &Parameter::type);
  return found == arguments.end() ? -1 : static_cast<int>(found - arguments.begin());
}

// As on the meta device, numbers and indices may come from the CPU.
void check_devices(const OpDef& op, Args args, Device device) {
  const uint32_t first_written = op.written_arguments & -op.written_arguments;
  for_each_bit(op.tensor_arguments, [&](int i) {
    for_each_tensor(args, 1U << i, [&](const Tensor& tensor) {
      const bool may_join = tensor.device().type == DeviceType::CPU && first_written != 1U << i &&
                            (tensor.dim() == 0 || !is_inexact(tensor.dtype()));
      check(tensor.device() == device || may_join,
            "expected all tensors on one device, but found {} and {}", device, tensor.device());
    });
  });
}

Tensor moved_to(Device device, const Tensor& values) {
  check<ErrorKind::NotImplemented>(!values.impl()->payload && !values.is_quantized(),
                                   "the {} device holds only dense tensors", name_of(device.type));
  return tensor_holding(upload(values, device), layout_like(values), device);
}

// Runs the operator at once, on the CPU.
Result fall_back(const OpDef& op, Args args, Device device) {
  const uint32_t written = written_by(op, args);
  std::vector<Handle> needed;
  for_each_tensor(args, op.tensor_arguments, [&](const Tensor& tensor) {
    if (is_on_device(tensor))
      std::ranges::move(values_in(tensor.storage()), std::back_inserter(needed));
  });
  start(std::move(needed), device.index, false);

  transforms::MappedArgs copies(op, args, [&](const Tensor& tensor, int i) {
    if (!is_on_device(tensor)) return tensor;
    const Tensor values = download(tensor);
    // An operator of the host's may keep its inputs, or write to them.
    const bool is_private = (written >> i & 1) || !native_backend().supports(op, args);
    return is_private ? copy_as(values, layout_like(values)) : values;
  });
  std::shared_ptr<Generator> generator;
  if (const int i = generator_argument(op); i >= 0) {
    generator = next_generator(device, Unbox<Generator*>::from(&args[i]));
    copies[i] = generator.get();
  }
  for (Arg& arg : copies) {
    if (arg.type() == ArgType::Device && is_lazy(arg.as<Device>().type)) arg = Device();
  }
  Result result = [&] {
    const ExcludeLayer on_cpu(Layer::Lazy);
    return redispatch(op, copies, 0);
  }();
  count("aten::" + op.schema.name);

  return run_as_kernel(op, args, [&] {
    for_each_bit(written, [&](int i) {
      for (int64_t k = 0; k < args[i].tensors().size(); ++k) {
        const Tensor& tensor = args[i].tensors()[k];
        const Tensor& changed = copies[i].tensors()[k];
        if (!tensor.defined() || !is_on_device(tensor)) continue;
        if (tensor.sizes() != changed.sizes()) resize_(tensor, changed.sizes());
        assign(tensor, upload(changed, device));
      }
    });
    for (Tensor& tensor : result.tensors) {
      if (tensor.defined() && !op.returns_written) tensor = moved_to(device, tensor);
    }
    return std::move(result);
  });
}

bool ignores_old_values(const OpDef& op) { return &op == &zero_op.def() || &op == &fill_op.def(); }

// Whether a change to one written tensor could show in another.
bool writes_one_storage_twice(Args args, uint32_t written) {
  std::vector<const Storage*> storages;
  for_each_tensor(args, written, [&](const Tensor& t) { storages.push_back(t.storage().get()); });
  std::sort(storages.begin(), storages.end(), std::less<>());
  return std::adjacent_find(storages.begin(), storages.end()) != storages.end();
}

bool can_record(const OpDef& op, Args args, uint32_t written) {
  const bool gives_tensors = std::ranges::all_of(op.schema.returns, &Parameter::holds_tensors);
  if (!gives_tensors || (op.schema.returns.empty() && written == 0)) return false;
  if (written != 0 && backend().fixed_shapes() &&
      (!op.returns_written || op.schema.returns.size() > 1)) {
    return false;
  }
  return !writes_one_storage_twice(args, written) && backend().supports(op, args);
}

// Nothing if only the values can tell the results' shapes, or what is wrong with the call.
std::optional<Result> try_to_record(const OpDef& op, Args args, Device device) {
  const uint32_t written = written_by(op, args);
  if (!can_record(op, args, written)) return std::nullopt;
  // These come first: the shape rule advances the counts that an optimiser keeps on the CPU.
  std::vector<Operand> operands = operands_for(op, args, written, backend(), [&](const Tensor& t) {
    if (!is_on_device(t)) return upload(t, device);
    return value_of(ignores_old_values(op) ? empty_like(t) : t);
  });
  Result result;
  try {
    result = results_like(op, args, &is_on_device);
  } catch (const Error&) {
    return std::nullopt;
  }
  if (op.returns_written) result.tensors.clear();
  SmallVector<Tensor, 4> examples;
  for (const Tensor& tensor : result.tensors) {
    if (tensor.defined() && (tensor.impl()->payload || tensor.is_quantized())) return std::nullopt;
    examples.push_back(layout_like(tensor));
  }
  for_each_tensor(args, written, [&](const Tensor& t) { examples.push_back(layout_like(t)); });
  if (const int i = generator_argument(op); i >= 0) {
    // Lists come before no generator, so the argument's operand has the same index.
    operands[i].value =
        graph::Datum::generator(next_generator(device, Unbox<Generator*>::from(&args[i])));
    operands[i].varies = true;
  }
  count("xla::" + op.schema.name);

  Handle last;
  result = run_as_kernel(op, args, [&] {
    const auto term = make_ref<Term>(Term::Call, &op, std::move(operands), examples);
    int64_t next = 0;
    for (Tensor& tensor : result.tensors) {
      if (tensor.defined()) tensor = tensor_holding(last = {term, next}, examples[next], device);
      ++next;
    }
    for_each_tensor(args, written, [&](const Tensor& tensor) {
      if (is_on_device(tensor)) assign(tensor, last = {term, next});
      ++next;
    });
    return std::move(result);
  });
  if (last) trim(last, device);
  return result;
}

Result record_or_open(const OpDef& op, Args args, Device device) {
  check_devices(op, args, device);
  if (std::optional<Result> result = try_to_record(op, args, device)) return std::move(*result);
  return op.decomposition ? run_decomposition(op, args) : fall_back(op, args, device);
}

// The source broadcasts to the destination, and both are on one device.
void overwrite(const Tensor& destination, const Tensor& source) {
  Tensor fitted = cast(source, destination.dtype());
  if (fitted.sizes() != destination.sizes()) fitted = expand(fitted, destination.sizes());
  // A window that filled a storage would keep all of its base alive.
  if (fills_storage(destination) && !fills_storage(fitted)) fitted = clone(fitted);
  const Handle value = value_of(fitted);
  assign(destination, value);
  for (const Handle& whole : values_in(destination.storage())) trim(whole, destination.device());
}

// As the functional form, which the fuser knows.
Result change_pointwise(const OpDef& op, Args args, Device device) {
  check_devices(op, args, device);
  const Tensor& target = args[std::countr_zero(op.written_arguments)].tensor();
  const Tensor value =
      call_for_tensor(*op.functional, op.form == Form::Out ? args.drop_last() : args);
  check_output_dtype(target, value.dtype());
  if (op.form == Form::InPlace) check_in_place_sizes(target, value.sizes());
  check_writable(target);
  return run_as_kernel(op, args, [&] {
    resize_output(target, value.sizes(), value.strides());
    overwrite(target, is_on_device(value) ? value : moved_to(device, value));
    return Result();
  });
}

Result copy(const OpDef& op, Args args, Device /*device*/) {
  const Tensor& self = args[0].tensor();
  const Tensor& source = args[1].tensor();
  if (!is_on_device(self)) {
    const Tensor values = self.is_meta() ? stand_in_for(source) : download(source);
    const ExcludeLayer on_cpu(Layer::Lazy);
    finish_deferred_work("a tensor was changed in place");
    return run_kernel(op, op.kernel, {Arg(self), Arg(values), args[2]});
  }
  check<ErrorKind::NotImplemented>(!source.is_meta(), "a meta tensor has no data to read");
  results_like(op, args, [](const Tensor&) { return true; });
  return run_as_kernel(op, args, [&] {
    if (source.impl()->is_number) {
      overwrite(self, full({}, item(source), self.options()));
    } else if (source.device() == self.device()) {
      overwrite(self, source);
    } else {
      // The cast is made on the CPU, so that the transfer is all there is to do.
      const Tensor values = is_on_device(source) ? download(source) : source;
      const bool is_same_shape = values.sizes() == self.sizes();
      const Tensor fitted = cast(values, self.dtype());
      if (is_same_shape) {
        assign(self, upload(fitted, self.device()));
      } else {
        overwrite(self, moved_to(self.device(), fitted));
      }
    }
    return Result();
  });
}

// Every dense block is one operator to the back end, whatever was asked for.
Result make_empty(const OpDef& op, Args args, Device device) {
  const Tensor like = results_like(op, args, &is_on_device).tensors[0];
  check<ErrorKind::NotImplemented>(!like.is_sparse(), "the {} device holds only dense tensors",
                                   name_of(device.type));
  const Options options(like.dtype(), device);
  if (!fills_storage(like)) return allocate_strided(like.sizes(), like.strides(), options);
  static const OpDef& strided = *find_op("empty_strided");
  const ArgList plain{like.sizes(), like.strides(), like.dtype(), {}, device, {}};
  std::optional<Result> recorded = try_to_record(strided, plain, device);
  return recorded ? std::move(*recorded) : allocate_strided(like.sizes(), like.strides(), options);
}

// Its kernel would draw from the CPU's generator, at some later time.
Result drop_out(const OpDef& op, Args args, Device /*device*/) {
  results_like(op, args, &is_on_device);
  const Tensor& input = args[0].tensor();
  const double p = args[1].as<double>();
  if (!args[2].is_none() && !args[2].as<bool>()) {
    return std::tuple(clone(input), ones_like(input, DType::Bool));
  }
  const Tensor mask = rand_like(input, {}, DType::Float32) >= p;
  return std::tuple(input * mask * (p == 1 ? 0 : 1 / (1 - p)), mask);
}

// For the kernels that only rearrange a tensor's handle, or only call other operators.
Result run_plainly(const OpDef& op, Args args, Device /*device*/) {
  return run_kernel(op, op.kernel, args);
}

using Treatment = Result (*)(const OpDef& op, Args args, Device device);

Treatment treatment_of(const OpDef& op) {
  static const auto& special = *[] {
    auto* table = new std::unordered_map<const OpDef*, Treatment>{
        {find_op("copy_"), copy},
        {find_op("empty.memory_format"), make_empty},
        {find_op("empty_like"), make_empty},
        {find_op("empty_strided"), make_empty},
        {find_op("native_dropout"), drop_out}};
    for (const OpDef* known : all_ops()) {
      if (known->schema.name == "set_") table->emplace(known, run_plainly);
    }
    return table;
  }();
  if (const auto found = special.find(&op); found != special.end()) return found->second;
  if (op.is_view) return run_plainly;
  if (op.form != Form::Functional && op.functional->pointwise) return change_pointwise;
  return op.form == Form::Out ? run_plainly : record_or_open;
}

int64_t bytes_of(const Output& value) { return value.example.numel() * value.example.itemsize(); }

bool exists_already(const Operand& operand) {
  return operand.tensor && operand.tensor.term().kind == Term::Scheduled;
}

int64_t weight_of(const Term& term) {
  const std::lock_guard lock(recording_mutex());
  int64_t bytes = 0;
  for (const Operand& operand : term.operands) {
    if (exists_already(operand)) bytes += bytes_of(operand.tensor.output());
  }
  return 1 + bytes / kBytesPerTerm;
}

// Of the values that exist already and that only these terms still need.
int64_t bytes_kept_for(Terms terms) {
  int64_t bytes = 0;
  for (const Ref<Term>& term : terms) {
    for (const Operand& operand : term->operands) {
      if (!exists_already(operand)) continue;
      Output& value = operand.tensor.output();
      if (value.handles == value.inner_uses && std::exchange(value.number, 0) < 0)
        bytes += bytes_of(value);
    }
  }
  return bytes;
}

// A result that is never read, such as a sum of losses or an average of weights, holds every batch
// or weight that went into it. The larger the graph, the rarer the check, so it costs linear time.
bool keeps_too_much(const Term& latest) {
  static std::atomic<int64_t> terms_until_check{0};
  if ((terms_until_check -= weight_of(latest)) > 0) return false;
  std::vector<Ref<Storage>> storages;
  int64_t allowed = kSpareBytes;
  for (const Tensor& tensor : device_tensors()) {
    storages.push_back(tensor.storage());
    allowed += 2 * tensor.storage()->nbytes();
  }
  const std::lock_guard lock(recording_mutex());
  const std::vector<Ref<Term>> terms = pending_terms(values_in(storages));
  terms_until_check = kFewestTermsPerCheck + (std::ssize(storages) + std::ssize(terms)) / 2;
  return bytes_kept_for(terms) > allowed;
}

}  // namespace

std::optional<Device> device_of(const OpDef& op, Args args) {
  std::optional<Device> device;
  for_each_tensor(args, op.tensor_arguments, [&](const Tensor& tensor) {
    if (!device && is_on_device(tensor)) device = tensor.device();
  });
  if (op.tensor_arguments != 0) return device;
  const int asked = op.schema.index_of("device");
  if (asked < 0) return std::nullopt;
  const Device target = args[asked].is_none() ? default_device() : args[asked].as<Device>();
  return is_lazy(target.type) ? std::optional(lazy_hooks.resolve(target)) : std::nullopt;
}

Result call_on_device(const OpDef& op, Args args, LayerSet below, Device device) {
  check<ErrorKind::NotImplemented>((below & ~bit(Layer::Meta)) == 0,
                                   "the {} device holds only dense tensors", name_of(device.type));
  if (!op.kernel) return run_decomposition(op, args);
  const Treatment treatment = treatment_of(op);
  const int asked = op.schema.index_of("device");
  if (asked < 0) return treatment(op, args, device);
  // Such a kernel makes its result elsewhere, and then fills it or copies to it.
  const Device target = args[asked].is_none() ? device : args[asked].as<Device>();
  if (!is_lazy(target.type) || lazy_hooks.resolve(target) != device)
    return run_plainly(op, args, device);
  ArgList placed(args);
  placed[asked] = device;
  return treatment(op, placed, device);
}

void trim(const Handle& value, Device device) {
  if (keeps_too_much(value.term())) {
    count("TrimIrGraph");
    return sync(device_tensors());
  }
  if (const std::lock_guard lock(recording_mutex()); value.term().depth < kDeepestGraph) return;
  count("TrimIrGraph");
  start({value}, device.index, true);
}

}  // namespace rushlight::lazy
