// Python's values as a graph's data, and back; and the handles by which Python holds the IR.
//
// Python's Graph is a std::shared_ptr<graph::Graph>, its ScriptFunction a
// std::shared_ptr<graph::Routine>, and its JitType a graph::Type.
#pragma once

#include <nanobind/stl/shared_ptr.h>

#include "bindings/casters.h"
#include "graph/future.h"
#include "graph/node_kinds.h"
#include "graph/object.h"

namespace rushlight::python {

// Keeps the graph alive.
template <class Part>
struct Handle {
  std::shared_ptr<graph::Graph> graph;
  Part* part;
};
using NodeHandle = Handle<graph::Node>;
using ValueHandle = Handle<graph::Value>;
using BlockHandle = Handle<graph::Block>;

NodeHandle handle_of(graph::Node* node);
ValueHandle handle_of(graph::Value* value);
BlockHandle handle_of(graph::Block* block);

// Python's _C.ScriptModule, which a scripted module keeps as `_c`.
struct ObjectHandle {
  Ref<graph::Object> object;
};

struct FutureHandle {
  Ref<graph::Future> future;
};

// The `function` of a prim::PythonOp. It takes and gives the types that the node has now.
class PythonFunction final : public graph::HostFunction {
 public:
  PythonFunction(nb::object function, const graph::Node& node);
  graph::Data call(graph::Data inputs) const override;

  std::shared_ptr<void> callable;

 private:
  std::vector<graph::Type> input_types_;
  std::vector<graph::Type> output_types_;
};

// Of a _C.ScriptModule, or of anything that has one as `_c`.
graph::Object& object_of(nb::handle module);

// Raises TypeError unless the object suits the type. Any takes whatever has a graph type.
graph::Datum datum_from(nb::handle object, const graph::Type& type = {});
graph::Type infer_type(nb::handle object);
// A dict that jit.script fills: by class name, an object with `from_python` and `to_python`.
nb::handle scripted_classes();
// The type tells a NamedTuple from a tuple.
nb::object to_python(const graph::Datum& datum, const graph::Type& type);

}  // namespace rushlight::python
