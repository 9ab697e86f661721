// Lets a graph run on past a node that raises.
#pragma once

#include "graph/operation.h"

namespace rushlight::graph {

// Held by a node's `rescuer` attribute, which a Program looks for.
class Rescuer : public RefCounted {
 public:
  // What stands for each of the node's results.
  virtual Datum rescue(const Error& error, const Call& call) = 0;
};

inline Operation with_rescuer(const Node& node, Operation operation) {
  const Datum* attribute = node.find("rescuer");
  auto* rescuer = attribute ? dynamic_cast<Rescuer*>(&attribute->opaque()) : nullptr;
  if (!rescuer) return operation;
  return [kept = Ref<Rescuer>(rescuer), attempt = std::move(operation)](Call& call) {
    try {
      attempt(call);
    } catch (const Error& error) {
      call.give_all(Data(call.output_count(), kept->rescue(error, call)));
    }
  };
}

}  // namespace rushlight::graph
