#include "lazy/device.h"

#include <algorithm>
#include <map>

#include "core/deferred.h"
#include "core/dispatch.h"
#include "core/stand_in.h"
#include "lazy/cell.h"
#include "lazy/compile.h"
#include "lazy/device_ops.h"
#include "lazy/jobs.h"
#include "lazy/metrics.h"
#include "lazy/native.h"
#include "lazy/record.h"

namespace rushlight::lazy {
namespace {

constexpr uint64_t kFirstSeed = 101;

struct Devices {
  std::shared_ptr<Backend> chosen;
  // Counted on first use.
  std::atomic<int> count{0};
  // By index, under the recording mutex.
  std::vector<uint64_t> seeds;
  // A buffer or a plan may outlive the choice of its back end.
  std::vector<std::shared_ptr<Backend>> retired;
};

Devices& devices() {
  static auto& all = *new Devices;
  return all;
}

constinit thread_local int8_t default_index = 0;

Result lazy_layer(const OpDef& op, Args args, LayerSet below) {
  const std::optional<Device> device = device_of(op, args);
  return device ? call_on_device(op, args, below, *device) : call_on_cpu(op, args, below);
}

int device_count() {
  std::atomic<int>& count = devices().count;
  if (count == 0) count = static_cast<int>(backend().device_names().size());
  return count;
}

uint64_t& seed_of(int index) {
  std::vector<uint64_t>& seeds = devices().seeds;
  if (index >= std::ssize(seeds)) seeds.resize(index + 1, kFirstSeed);
  return seeds[index];
}

void check_on_device(const Tensor& tensor) {
  check(is_lazy(tensor.device().type), "expected a tensor on an xla device, but it is on {}",
        tensor.device());
}

}  // namespace

Backend& backend() { return devices().chosen ? *devices().chosen : native_backend(); }

void set_backend(std::shared_ptr<Backend> backend) {
  for (const Tensor& tensor : device_tensors()) {
    try {
      settle(*tensor.storage());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): that tensor goes on raising it
    }
  }
  wait_for_jobs();
  forget_plans();
  Devices& all = devices();
  if (all.chosen && std::ranges::count(all.retired, all.chosen) == 0)
    all.retired.push_back(all.chosen);
  all.chosen = std::move(backend);
  all.count = 0;
}

Device resolve(Device device) {
  check(is_lazy(device.type), "expected an xla device, but got {}", device);
  if (device.index < 0) device.index = default_index;
  check(device.index < device_count(), "there is no device {}: the back end has {}", device,
        device_count());
  return device;
}

void set_default_index(Device device) { default_index = resolve(device).index; }

void install_recording() {
  install_layer(Layer::Lazy, lazy_layer);
  lazy_hooks.resolve = resolve;
  lazy_hooks.finish_deferred = finish_deferred;
}

std::vector<Tensor> record_computation(Ref<Computation> computation, Tensors inputs,
                                       Span<Spec> results) {
  check(!results.empty(), "{} has no results", computation->name());
  const Device device = resolve(results[0].device);
  for (const Tensor& input : inputs) {
    check(input.device() == device, "{} runs on {}, but an input is on {}", computation->name(),
          device, input.device());
  }
  std::vector<Tensor> tensors;
  for (const Spec& spec : results)
    tensors.push_back(allocate(spec.sizes, {spec.dtype, DeviceType::Meta}));
  count(computation->name());

  if (!computation->is_compiled_by(backend())) {
    sync(inputs);
    std::vector<Tensor> copies;
    for (const Tensor& input : inputs) copies.push_back(download(input));
    const std::vector<Tensor> values = [&] {
      const UnseenCalls unseen;
      return computation->run(copies);
    }();
    for (size_t i = 0; i < tensors.size(); ++i) {
      tensors[i] = tensor_holding(upload(values.at(i), device), tensors[i], device);
    }
    return tensors;
  }
  std::vector<Operand> operands(1);
  operands[0].value = graph::Datum::opaque(std::move(computation));
  for (const Tensor& input : inputs) operands.emplace_back().tensor = value_of(input);
  const auto term = make_ref<Term>(Term::Compute, nullptr, std::move(operands), tensors);
  for (int64_t i = 0; i < results.size(); ++i)
    tensors[i] = tensor_holding({term, i}, tensors[i], device);
  trim({term, 0}, device);
  return tensors;
}

std::shared_ptr<graph::Graph> pending_graph(Tensors tensors) {
  std::vector<Handle> values;
  std::vector<Output*> outputs;
  for (const Tensor& tensor : tensors) {
    check_on_device(tensor);
    outputs.push_back(&values.emplace_back(value_of(tensor)).output());
  }
  const std::lock_guard lock(recording_mutex());
  return to_graph(pending_terms(values), outputs, Dialect::Shown);
}

int64_t pending_size(const Tensor& tensor) {
  check_on_device(tensor);
  const std::lock_guard lock(recording_mutex());
  return std::ssize(pending_terms(values_in(tensor.storage())));
}

void sync(Tensors tensors) {
  std::map<int, std::vector<Ref<Storage>>> by_device;
  for (const Tensor& tensor : tensors) {
    check_on_device(tensor);
    by_device[tensor.device().index].push_back(tensor.storage());
  }
  for (const auto& [index, storages] : by_device) start(values_in(storages), index, true);
}

void sync_live_tensors(Device device) { sync(live_tensors(device)); }

void wait_for_devices() {
  wait_for_jobs();
  raise_unseen_error();
}

void finish_all() {
  finish_deferred_work("a setting changed");
  const std::vector<Tensor> tensors = device_tensors();
  if (tensors.empty()) return;
  sync(tensors);
  wait_for_jobs();
}

std::vector<Tensor> live_tensors(Device device) {
  const int index = resolve(device).index;
  std::vector<Tensor> tensors = device_tensors();
  std::erase_if(tensors, [&](const Tensor& tensor) { return tensor.device().index != index; });
  return tensors;
}

std::vector<uint64_t> rng_seeds() {
  const int count = device_count();
  const std::lock_guard lock(recording_mutex());
  std::vector<uint64_t> seeds(count);
  for (int index = 0; index < count; ++index) seeds[index] = seed_of(index);
  return seeds;
}

void set_rng_seeds(std::vector<uint64_t> seeds) {
  const std::lock_guard lock(recording_mutex());
  devices().seeds = std::move(seeds);
}

// The state advances as in SplitMix64, whose output function makes nearby seeds unrelated.
std::shared_ptr<Generator> next_generator(Device device, Generator* given) {
  if (given) return std::make_shared<Generator>(given->next64());
  const std::lock_guard lock(recording_mutex());
  uint64_t bits = seed_of(device.index) += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return std::make_shared<Generator>(bits ^ bits >> 31);
}

}  // namespace rushlight::lazy
