// A saved module, as a program without Python runs it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/object.h"

namespace rushlight {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// Copies share the weights. Any number of threads may call one model at once, as long as its
// methods change none of its attributes.
class Model {
 public:
  // A file that jit.save wrote.
  explicit Model(const std::string& path);
  explicit Model(Ref<graph::Object> module) : module_(std::move(module)) {}

  // Runs `forward` without recording gradients, and gives all the tensors that it returns.
  std::vector<Tensor> operator()(Tensors inputs) const;
  // Any method, on any arguments, in the thread's grad mode. If a tensor has another dtype or rank
  // than the traced example, or the run fails, the error says what the model expects.
  graph::Datum call(std::string_view method, graph::Data arguments) const;

  // Named by their paths, such as "layer1.0.weight".
  std::vector<NamedTensor> parameters() const;
  // Parameters, buffers, and the constants that freezing has put in the methods.
  std::vector<NamedTensor> tensors() const;
  // As Module.train in Python. A traced module keeps the mode that it was traced in.
  void train(bool mode = true) const;
  void save(const std::string& path) const;

  graph::Object& module() const { return *module_; }

 private:
  Ref<graph::Object> module_;
};

// The tensors and numbers in a result, named by where they are: "output", "output_0", "logits".
std::vector<NamedTensor> outputs_in(const graph::Datum& result);

// "float32 (1, 3)" for a tensor of which that is known, and otherwise the Python annotation.
std::string describe(const graph::Type& type);

// The method's nodes, followed by those of each graph that it calls, once for each call.
void for_each_node(const graph::Graph& graph, FunctionRef<void(const graph::Node&)> visit);

}  // namespace rushlight
