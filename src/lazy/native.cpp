#include "lazy/native.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "graph/fuser/fuser.h"
#include "graph/program.h"
#include "graph/rescue.h"
#include "ops/walk.h"

namespace rushlight::lazy {
namespace {

using graph::Call;

constexpr int kMostDevices = 64;

void run_window(Call& call) {
  call.give(window_of(call[0].tensor(), call[1].tensor(), call[2].tensor()));
}

void run_put(Call& call) {
  const Tensor& layout = call[1].tensor();
  const bool reuses = call.is_spare(0) && is_laid_out_as(call[0].tensor(), layout);
  Tensor base = reuses ? call[0].tensor() : copy_as(call[0].tensor(), layout);
  copy_elements(window_of(base, layout, call[2].tensor()), call[3].tensor());
  call.give(std::move(base));
}

void run_writable(Call& call) {
  const Tensor& tensor = call[0].tensor();
  if (call.is_spare(0) && tensor.is_dense()) return call.give(tensor);
  Tensor copy = allocate_strided(tensor.sizes(), dense_strides_like(tensor), tensor.options());
  copy_elements(copy, tensor);
  call.give(std::move(copy));
}

void run_computation(Call& call) {
  std::vector<Tensor> inputs;
  for (int64_t i = 1; i < call.size(); ++i) inputs.push_back(call[i].tensor());
  const auto& computation = dynamic_cast<const Computation&>(call[0].opaque());
  call.give(graph::Datum::tensors(computation.run(inputs)));
}

graph::Operator builtin(std::string_view signature, void (*run)(Call&)) {
  return {graph::Signature::parse(signature), nullptr, run};
}

// A device runs one job at a time, so one of these can serve all the runs of an executable.
class FailureCarrier final : public graph::Rescuer {
 public:
  Buffer rescue(const Error& error, const Call& call) override {
    for (const Buffer& input : call.inputs()) {
      for (const Buffer& item :
           input.is(graph::DatumKind::List) ? input.items() : graph::Data{input}) {
        if (Failure::in(item)) return item;
      }
    }
    Buffer failure = Buffer::opaque(make_ref<Failure>(error));
    if (first.is_none()) first = failure;
    return failure;
  }

  Buffer first;
};

class NativeExecutable final : public Executable {
 public:
  NativeExecutable(const graph::Graph& graph, Ref<FailureCarrier> carrier)
      : program_(graph), carrier_(std::move(carrier)) {}

  std::vector<Buffer> run(graph::Data inputs) const override {
    std::vector<Buffer> results = program_.run(std::move(inputs));
    if (carrier_ && !carrier_->first.is_none())
      results.push_back(std::exchange(carrier_->first, {}));
    return results;
  }

 private:
  graph::Program program_;
  Ref<FailureCarrier> carrier_;
};

class NativeBackend final : public Backend {
 public:
  std::vector<std::string> device_names() const override {
    std::vector<std::string> names;
    names.reserve(device_count_);
    for (int64_t i = 0; i < device_count_; ++i) names.push_back(format_text("CPU:{}", i));
    return names;
  }

  MemoryInfo memory_info(int /*device*/) const override {
    const int64_t page = sysconf(_SC_PAGESIZE);
    return {sysconf(_SC_AVPHYS_PAGES) * page, sysconf(_SC_PHYS_PAGES) * page};
  }

  bool fixed_shapes() const override { return false; }

  // One that a program has registered may need the host's lock.
  bool supports(const OpDef& op, Args /*args*/) const override {
    return op.schema.name.find("::") == std::string::npos;
  }

  bool takes_at_run_time(const OpDef& op, int argument) const override {
    const Parameter& parameter = op.schema.arguments[argument];
    const bool is_numeric = parameter.holds_tensors() ||
                            (parameter.type >= ArgType::Int && parameter.type <= ArgType::Scalars);
    return is_numeric && !parameter.name.starts_with("dim");
  }

  std::shared_ptr<const Executable> compile(std::shared_ptr<graph::Graph> graph,
                                            int device) override {
    graph::fuse(*graph);
    if (device < 0) return std::make_shared<NativeExecutable>(*graph, Ref<FailureCarrier>());
    auto carrier = make_ref<FailureCarrier>();
    for (graph::Node* node : graph->block().nodes()) {
      if (!node->is("prim::Constant")) node->set("rescuer", Buffer::opaque(carrier));
    }
    return std::make_shared<NativeExecutable>(*graph, std::move(carrier));
  }

  Buffer upload(Tensor values, int /*device*/) override { return values; }

  Tensor download(const Buffer& buffer, Ints sizes, DType dtype) override {
    const Tensor& values = buffer.tensor();
    check(values.sizes() == sizes && values.dtype() == dtype,
          "a value was recorded as {} {}, but was computed as {} {}", dtype, sizes, values.dtype(),
          values.sizes());
    return values;
  }

 private:
  // The variable is XLA's own, for trying programs that need several devices.
  static int64_t count_devices() {
    const char* setting = std::getenv("CPU_NUM_DEVICES");
    return std::clamp<int64_t>(setting ? std::strtol(setting, nullptr, 10) : 1, 1, kMostDevices);
  }

  int64_t device_count_ = count_devices();
};

}  // namespace

Backend& native_backend() {
  static auto& native = *new NativeBackend;
  return native;
}

const NativeOperators& native_operators() {
  static const auto& operators = *new NativeOperators{
      builtin("lazy::window(Tensor(a) base, Tensor layout, Tensor view) -> Tensor(a)", run_window),
      builtin("lazy::put(Tensor(a!) base, Tensor layout, Tensor view, Tensor value) -> Tensor(a!)",
              run_put),
      builtin("lazy::computation(Any body, ...) -> Tensor[]", run_computation),
      builtin("lazy::writable(Tensor(a!) self) -> Tensor(a!)", run_writable)};
  return operators;
}

bool is_laid_out_as(const Tensor& tensor, const Tensor& layout) {
  if (tensor.dtype() != layout.dtype() || tensor.sizes() != layout.sizes() ||
      tensor.offset() != layout.offset()) {
    return false;
  }
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    if (tensor.sizes()[d] > 1 && tensor.strides()[d] != layout.strides()[d]) return false;
  }
  return true;
}

Tensor copy_as(const Tensor& values, const Tensor& layout) {
  Tensor copy =
      allocate_strided(layout.sizes(), layout.strides(), {layout.dtype(), DeviceType::CPU});
  copy_elements(copy, values);
  return copy;
}

Tensor window_of(const Tensor& base, const Tensor& layout, const Tensor& view) {
  const Tensor memory = is_laid_out_as(base, layout) ? base : copy_as(base, layout);
  return tensor_on(memory.storage(), view.dtype(), view.sizes(), view.strides(), view.offset());
}

}  // namespace rushlight::lazy
