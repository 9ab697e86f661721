// _C._distributed: the job, its groups and their calls, for rushlight.distributed.
#include "bindings/casters.h"
#include "core/host_unlocked.h"
#include "distributed/collectives.h"
#include "distributed/messages.h"
#include "distributed/progress.h"
#include "distributed/reducer.h"
#include "lazy/collectives.h"

namespace rushlight::python {
namespace {

using namespace distributed;
using List = const std::vector<Tensor>&;

// Handles, because nanobind's own support for shared_ptr ties it to the interpreter's lock.
struct GroupObject {
  GroupPtr group;
};
struct WorkObject {
  WorkPtr work;
};
struct ReducerObject {
  std::shared_ptr<Reducer> reducer;
};

ReduceOp op_from(int64_t number) {
  check<ErrorKind::Value>(number >= 0 && number <= static_cast<int>(ReduceOp::Xor),
                          "there is no reduction number {}", number);
  return static_cast<ReduceOp>(number);
}

void bind_job(nb::module_& module) {
  using Unlocked = nb::call_guard<HostUnlocked>;
  module.def("start", mpi::start, Unlocked());
  module.def("finish", mpi::finish, Unlocked());
  module.def("rank", mpi::rank);
  module.def("size", mpi::size);
  module.def(
      "poll", [] { Progress::instance().poll(); }, Unlocked());
  module.def(
      "stop", [] { Progress::instance().stop(); }, Unlocked());
  module.def(
      "absentees", [] { return Progress::instance().absentees(); }, Unlocked());
  module.def(
      "report_gone",
      [](int process, const std::string& fate, bool has_finished) {
        Progress::instance().report_gone(process, fate, has_finished);
      },
      Unlocked());
}

void bind_groups(nb::module_& module) {
  nb::class_<WorkObject>(module, "Work")
      .def(
          "wait", [](WorkObject& self, std::optional<double> seconds) { self.work->wait(seconds); },
          nb::arg("seconds") = nb::none())
      .def("run_in_background", [](WorkObject& self) { self.work->run_in_background(); })
      .def("is_done", [](WorkObject& self) { return self.work->is_done(); })
      .def("peer", [](WorkObject& self) { return self.work->peer(); });

  using Self = const GroupObject&;
  nb::class_<GroupObject>(module, "Group")
      .def("__init__",
           [](GroupObject* self, std::vector<int> processes, double timeout) {
             new (self) GroupObject{Group::create(std::move(processes), timeout)};
           })
      .def("set_timeout", [](Self self, double seconds) { self.group->timeout_seconds = seconds; })
      .def("barrier", [](Self self) { return WorkObject{barrier(self.group)}; })
      .def("broadcast",
           [](Self self, const Tensor& tensor, int64_t root) {
             return WorkObject{broadcast(self.group, tensor, root)};
           })
      .def("all_reduce",
           [](Self self, const Tensor& tensor, int64_t op) {
             return WorkObject{all_reduce(self.group, tensor, op_from(op))};
           })
      .def("reduce",
           [](Self self, const Tensor& tensor, int64_t op, int64_t root) {
             return WorkObject{reduce(self.group, tensor, op_from(op), root)};
           })
      .def("reduce_scatter",
           [](Self self, const Tensor& output, List inputs, int64_t op) {
             return WorkObject{reduce_scatter(self.group, output, inputs, op_from(op))};
           })
      .def("all_gather",
           [](Self self, List outputs, const Tensor& input) {
             return WorkObject{all_gather(self.group, outputs, input)};
           })
      .def("gather",
           [](Self self, List outputs, const Tensor& input, int64_t root) {
             return WorkObject{distributed::gather(self.group, outputs, input, root)};
           })
      .def("scatter",
           [](Self self, const Tensor& output, List inputs, int64_t root) {
             return WorkObject{distributed::scatter(self.group, output, inputs, root)};
           })
      .def("all_to_all",
           [](Self self, List outputs, List inputs) {
             return WorkObject{all_to_all(self.group, outputs, inputs)};
           })
      .def("send",
           [](Self self, const Tensor& tensor, int64_t destination, int64_t tag) {
             return WorkObject{send(self.group, tensor, destination, tag)};
           })
      .def("receive", [](Self self, const Tensor& tensor, int64_t source, int64_t tag) {
        const auto known = source < 0 ? std::nullopt : std::optional(source);
        return WorkObject{receive(self.group, tensor, known, tag)};
      });
}

// Without tokens it runs at once, on the CPU.
std::vector<Tensor> collective(int kind, const GroupObject& group, int64_t op, int source,
                               int target, List tensors,
                               const std::optional<std::vector<Tensor>>& tokens) {
  check<ErrorKind::Value>(kind >= 0 && kind <= lazy::Collective::Permute,
                          "there is no collective number {}", kind);
  const lazy::Collective call{static_cast<lazy::Collective::Kind>(kind), group.group, op_from(op),
                              source, target};
  return tokens ? lazy::record_collective(call, tensors, *tokens)
                : lazy::run_collective(call, tensors);
}

// `start(bucket)` returns a function that waits for the result.
Reducer::Communication communication_through(nb::object start) {
  return [held = share(std::move(start))](int64_t bucket) {
    const nb::gil_scoped_acquire lock;
    return [waiting = share(shared_object(held)(bucket))] {
      const nb::gil_scoped_acquire inner_lock;
      return nb::cast<Tensor>(shared_object(waiting)());
    };
  };
}

void bind_reducer(nb::module_& module) {
  using Self = const ReducerObject&;
  nb::class_<ReducerObject>(module, "Reducer", nb::is_weak_referenceable())
      .def("__init__",
           [](ReducerObject* self, const GroupObject& group, std::vector<Tensor> parameters,
              const std::vector<bool>& sparse, std::vector<int64_t> bucket_bytes, bool finds_unused,
              bool is_static, bool makes_views) {
             new (self) ReducerObject{
                 Reducer::create(group.group, std::move(parameters), sparse,
                                 {std::move(bucket_bytes), finds_unused, is_static, makes_views})};
           })
      .def("buckets",
           [](Self self) {
             nb::list all;
             for (const Reducer::Bucket& bucket : self.reducer->buckets()) {
               all.append(nb::make_tuple(bucket.buffer, bucket.members));
             }
             return all;
           })
      .def("view_in", [](Self self, const Tensor& buffer,
                         int64_t parameter) { return self.reducer->view_in(buffer, parameter); })
      .def("prepare", [](Self self, bool reduces) { self.reducer->prepare(reduces); })
      .def("note_output", [](Self self) { self.reducer->note_output(); })
      .def("shadow_pass", [](Self self) { self.reducer->shadow_pass(); })
      .def("take_missed", [](Self self) { return self.reducer->take_missed(); })
      .def("set_scale", [](Self self, double scale) { self.reducer->scale = scale; })
      .def("set_communication",
           [](Self self, nb::object start) {
             self.reducer->communication = communication_through(std::move(start));
           })
      .def("set_after_pass", [](Self self, nb::object callback) {
        self.reducer->after_pass = [held = share(std::move(callback))] {
          const nb::gil_scoped_acquire lock;
          shared_object(held)();
        };
      });
}

}  // namespace

void bind_distributed(nb::module_& module) {
  nb::module_ inner = module.def_submodule("_distributed");
  bind_job(inner);
  bind_groups(inner);
  bind_reducer(inner);
  inner.def("collective", collective, nb::arg("kind"), nb::arg("group"), nb::arg("op"),
            nb::arg("source"), nb::arg("target"), nb::arg("tensors"), nb::arg("tokens").none());
}

}  // namespace rushlight::python
