#include "lazy/collectives.h"

#include <array>

#include "distributed/collectives.h"
#include "distributed/messages.h"
#include "lazy/cell.h"
#include "lazy/device.h"
#include "ops/walk.h"

namespace rushlight::lazy {
namespace {

using distributed::WorkPtr;

constexpr std::array kNames{"xla::all_reduce", "xla::all_gather", "xla::reduce_scatter",
                            "xla::all_to_all", "xla::collective_permute"};

Spec result_of(const Collective& collective, const Tensor& tensor) {
  const int64_t ranks = collective.group->size();
  Spec spec(tensor);
  if (collective.kind == Collective::AllReduce || collective.kind == Collective::ReduceScatter) {
    distributed::check_reducible(collective.op, tensor.dtype());
  }
  if (collective.kind == Collective::ReduceScatter || collective.kind == Collective::AllToAll) {
    check(tensor.dim() > 0 && tensor.size(0) == ranks,
          "{}: a tensor of shape {} has no part for each of {} ranks", kNames.at(collective.kind),
          tensor.sizes(), ranks);
  }
  if (collective.kind == Collective::ReduceScatter) spec.sizes = Dims(tensor.sizes().drop_first());
  if (collective.kind == Collective::AllGather) {
    spec.sizes = {ranks};
    spec.sizes.append(tensor.sizes());
  }
  return spec;
}

std::vector<Tensor> parts_of(const Tensor& tensor) {
  std::vector<Tensor> parts(tensor.size(0));
  for (int64_t i = 0; i < tensor.size(0); ++i) {
    parts[i] = restrided(tensor, tensor.sizes().drop_first(), tensor.strides().drop_first(),
                         tensor.offset() + i * tensor.stride(0));
  }
  return parts;
}

void start(const Collective& collective, const Tensor& input, const Tensor& result,
           std::vector<WorkPtr>& works) {
  const distributed::GroupPtr& group = collective.group;
  switch (collective.kind) {
    case Collective::AllReduce:
      copy_elements(result, input);
      return works.push_back(distributed::all_reduce(group, result, collective.op));
    case Collective::AllGather:
      return works.push_back(distributed::all_gather(group, parts_of(result), input));
    case Collective::ReduceScatter:
      return works.push_back(
          distributed::reduce_scatter(group, result, parts_of(input), collective.op));
    case Collective::AllToAll:
      return works.push_back(distributed::all_to_all(group, parts_of(result), parts_of(input)));
    case Collective::Permute:
      works.push_back(distributed::agree_on(group, "collective_permute", input));
      works.back()->wait();
      if (collective.source == group->rank()) return copy_elements(result, input);
      if (collective.target >= 0) {
        works.push_back(distributed::send(group, input, collective.target, 0));
      }
      if (collective.source < 0) return fill_elements(result, 0);
      works.push_back(distributed::receive(group, result, collective.source, 0));
  }
}

bool is_scheduled(const Tensor& tensor) {
  const Handle value = value_of(tensor);
  const std::lock_guard lock(recording_mutex());
  return value.term().kind == Term::Scheduled;
}

class Node final : public Computation {
 public:
  Node(Collective collective, int64_t count) : collective_(std::move(collective)), count_(count) {}

  std::string name() const override { return kNames.at(collective_.kind); }
  // An executable keeps its group alive, so no other can come to have the address.
  std::string key() const override {
    return format_text("{} {} {} {} {} {}", name(), count_, name_of(collective_.op),
                       reinterpret_cast<intptr_t>(collective_.group.get()), collective_.source,
                       collective_.target);
  }
  std::vector<Tensor> run(Tensors inputs) const override {
    std::vector<Tensor> results = run_collective(collective_, inputs.first(count_));
    results.push_back(allocate({}, {DType::Float32, Device()}));
    fill_elements(results.back(), 0);
    return results;
  }

 private:
  Collective collective_;
  int64_t count_;
};

}  // namespace

std::vector<Tensor> run_collective(const Collective& collective, Tensors tensors) {
  std::vector<Tensor> results;
  for (const Tensor& tensor : tensors) {
    const Spec spec = result_of(collective, tensor);
    results.push_back(allocate(spec.sizes, spec.options()));
  }
  std::vector<WorkPtr> works;
  for (int64_t i = 0; i < tensors.size(); ++i) start(collective, tensors[i], results[i], works);
  for (const WorkPtr& work : works) work->wait();
  return results;
}

std::vector<Tensor> record_collective(const Collective& collective, Tensors tensors,
                                      Tensors tokens) {
  check(!tensors.empty(), "{} needs a tensor", kNames.at(collective.kind));
  for (const Tensor& token : tokens) {
    check(token.device() == tensors[0].device(), "a token of {} cannot order a collective on {}",
          token.device(), tensors[0].device());
  }
  std::vector<Spec> results;
  for (const Tensor& tensor : tensors) results.push_back(result_of(collective, tensor));
  results.emplace_back().device = tensors[0].device();
  std::vector<Tensor> inputs(tensors.begin(), tensors.end());
  // Graphs run in order, so one that has been started needs no edge, which would pass on its error.
  for (const Tensor& token : tokens) {
    if (!is_scheduled(token)) inputs.push_back(token);
  }
  return record_computation(make_ref<Node>(collective, tensors.size()), inputs, results);
}

}  // namespace rushlight::lazy
