// From one of our graphs, and an example of its inputs, to an ONNX file.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "export/onnx/interpreter.h"
#include "io/stream.h"

namespace rushlight::onnx {

inline constexpr int kFirstOpset = 13;
inline constexpr int kLastOpset = 20;
// A Protocol Buffers message must be smaller than 2 GiB.
inline constexpr int64_t kLargestMessage = INT32_MAX;

struct ExportOptions {
  int opset = 18;
  // For the tensors and numbers among the inputs and outputs, with containers flattened.
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  // By the name of an input or an output, the names of its axes whose sizes may change.
  std::map<std::string, std::map<int64_t, std::string>> dynamic_axes;
  // The names of tensors that the graph holds as constants.
  std::vector<std::pair<std::string, Tensor>> named_tensors;
  // The versions of other domains than ONNX's own. The default is 1.
  std::map<std::string, int64_t> custom_opsets;
  bool folds_constants = true;
  // Whether the file holds the weights, and whether a caller may give them.
  bool stores_weights = true;
  bool weights_are_inputs = false;
  Symbolics symbolics;
};

struct Axis {
  int64_t size = graph::kUnknownSize;
  std::string label;
};

struct Port {
  std::string name;
  std::vector<Axis> axes;
};

struct Model {
  // Its inputs are those of `inputs`, and then the weights.
  std::shared_ptr<graph::Graph> graph;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Weights weights;
};

// A method's first example is its object. Raises NotImplementedError with each operator that cannot
// be exported, and its line.
Model convert(const graph::Graph& graph, const graph::Data& examples, const ExportOptions& options);

// The lowering alone, without the steps that follow it. The types of the inputs must state their
// dtypes and ranks, and the sizes that they leave open are dynamic.
std::shared_ptr<graph::Graph> lower(const graph::Graph& graph, ExportOptions options);
// Lowers a block at the end of one of an ONNX graph. `known` gives the values there that stand for
// those that the block takes, from outside or as inputs. Returns those for its outputs.
std::vector<graph::Value*> lower_block(const graph::Block& block, graph::Block& target,
                                       const std::map<graph::Value*, graph::Value*>& known,
                                       const ExportOptions& options);

// Raises if the model is too large for one file. Commits the sink.
void write(const Model& model, const ExportOptions& options, io::Sink& sink);
// The weights of a model of more than `limit` bytes go to the path with ".data" added.
void save(const Model& model, const ExportOptions& options, const std::string& path,
          int64_t limit = kLargestMessage);

}  // namespace rushlight::onnx
