// What runs the lazy device's graphs: the native executor, or an accelerator.
//
// A back end with `fixed_shapes` is given straight-line graphs of the aten operators that it
// `supports`, each with its overload resolved and with TensorFacts on every tensor. They mean the
// same whatever the tensors' strides, and no two values share memory:
//
//   - An operator that writes, such as index_put_, has one written tensor and returns its new
//     value. Its input keeps the old one.
//   - Views arrive as permute, reshape, view.dtype, and as_strided or as_strided_scatter of a
//     one-dimensional tensor.
//   - A Generator is always an input, whose initial_seed() is new for each operator and step.
//   - A Python number in a tensor's place is a Bool, Int, Float or Complex value.
//   - lazy::computation(body, tensors...) runs a Computation, which its constant first input holds.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/op.h"
#include "graph/ir.h"

namespace rushlight::lazy {

// A tensor's elements on a device, in whatever form its back end likes: see Datum::opaque.
using Buffer = graph::Datum;

class Executable {
 public:
  virtual ~Executable() = default;
  // Takes a value for each of the graph's inputs, and gives a buffer for each output. Runs on the
  // background thread, without the host's lock. Nothing else will read an input that it alone
  // holds.
  virtual std::vector<Buffer> run(graph::Data inputs) const = 0;
};

struct MemoryInfo {
  int64_t free_bytes = 0;
  int64_t total_bytes = 0;
};

// A `device` is an index into device_names().
class Backend {
 public:
  virtual ~Backend() = default;

  // Such as "CPU:0".
  virtual std::vector<std::string> device_names() const = 0;
  virtual MemoryInfo memory_info(int device) const = 0;

  // Whether an executable serves only the sizes that it was compiled for.
  virtual bool fixed_shapes() const = 0;
  // Otherwise the operator's decomposition is recorded, or, if it has none, it runs on the CPU and
  // is counted as a fallback. The arguments' tensors have no data to read.
  virtual bool supports(const OpDef& op, Args args) const = 0;
  // Whether a number, or a list of numbers, is an input of the graph rather than a constant.
  virtual bool takes_at_run_time(const OpDef& op, int argument) const = 0;
  virtual std::shared_ptr<const Executable> compile(std::shared_ptr<graph::Graph> graph,
                                                    int device) = 0;

  // The CPU tensor is dense, in any order of dimensions, and now the back end's own.
  virtual Buffer upload(Tensor values, int device) = 0;
  // A CPU tensor, with any strides. The caller only reads it, unless it holds the last reference.
  virtual Tensor download(const Buffer& buffer, Ints sizes, DType dtype) = 0;
};

// The native one, unless another has been set.
Backend& backend();
// Null restores the native one. Finishes pending work, and moves live tensors over.
void set_backend(std::shared_ptr<Backend> backend);

// Work that is one node of a pending graph, such as a user's computation or a collective. Nodes run
// in the order in which they were recorded, each at most once, and only if a result is still held.
// A token is therefore just a small tensor that one node gives and the next takes.
class Computation : public RefCounted {
 public:
  // As shown in graphs: "xla::all_reduce".
  virtual std::string name() const = 0;
  // Two computations with one key do the same, so that one executable serves both.
  virtual std::string key() const = 0;
  // Whether the back end compiles it into its graphs, as the native one does any that has `run`.
  // If not, the graph ends there, and `run` is called at once with copies on the CPU.
  virtual bool is_compiled_by(const Backend& backend) const { return !backend.fixed_shapes(); }
  // On CPU tensors, which it must leave unchanged; the results are new tensors. It may be called on
  // the background thread, without the host's lock.
  virtual std::vector<Tensor> run(Tensors inputs) const = 0;
};

}  // namespace rushlight::lazy
