// Lowers a graph by running it on symbols: each node that it meets adds ONNX nodes to another
// graph.
//
// What is known without the inputs (attributes, ranks, dtypes, lists, calls, branches on these)
// leaves no trace. A node that cannot be exported becomes a kRefused node, so that it is an error
// only if the outputs need it.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "export/onnx/site.h"
#include "export/onnx/steps.h"

namespace rushlight::onnx {

// Its attribute `reason` is the whole message.
inline constexpr std::string_view kRefused = "export::Refused";

// A user's own lowerings, which come before ours.
struct Symbolics {
  std::function<bool(const graph::Node&)> covers;
  // A list comes as a prim::ListConstruct, and None or a string as a prim::Constant.
  std::function<std::vector<graph::Value*>(const graph::Node&, graph::Graph& target,
                                           const std::vector<graph::Value*>& inputs)>
      lower;
};

class Interpreter {
 public:
  Interpreter(const Builder& builder, Symbolics symbolics)
      : builder_(builder), symbolics_(std::move(symbolics)) {}

  // From now on this tensor is an input of the ONNX graph, and among weights().
  void add_weight(const std::string& name, const Tensor& tensor);
  // If not, they are inputs like any other, whose values nothing may rely on.
  bool weights_are_constant = true;
  const Weights& weights() const { return weights_; }

  // An object's tensors become weights, named by their paths.
  SymbolPtr constant(const graph::Datum& datum, const std::string& path = {});
  SymbolPtr make(Content content);
  SymbolPtr container(const graph::Datum& kind, Symbols items, graph::Data keys = {});
  // A copy of what the symbol holds now, all the way down.
  SymbolPtr current(const SymbolPtr& symbol);

  Symbols call(const graph::Graph& graph, const Symbols& inputs);
  // Values from outside the block are looked up in `outer`.
  Symbols call(const graph::Block& block, const Symbols& inputs,
               const std::map<const graph::Value*, SymbolPtr>& outer);

  // Bit i is set while the model has run at the sizes of probe i.
  uint32_t live_probes = 0;
  // Where the last of them failed.
  std::string last_probe_failure;

 private:
  // The symbols of one run of a graph, by Value::id(). Each is dropped at its last use.
  struct Frame {
    explicit Frame(const graph::Graph& graph);
    void bind(const std::vector<graph::Value*>& values, const Symbols& given);

    Symbols symbols;
    std::vector<size_t> uses_left;
  };
  // Thrown by prim::RaiseException, for the branch around it to catch.
  struct Raises {
    std::string place;
  };
  // The writes of a block to the symbols outside it, which are undone when it ends.
  class Scope;
  struct Outcome;

  // interpreter.cpp
  Symbols run(const graph::Block& block, const Symbols& inputs, Frame& frame);
  Symbols run_to_the_end(const graph::Block& block, const Symbols& inputs, Frame& frame);
  Symbols lower(const graph::Node& node, const Symbols& inputs, Frame& frame);
  Symbols lower_structure(const graph::Node& node, const Symbols& inputs);
  Symbols lower_as_told(const graph::Node& node, const Symbols& inputs);
  graph::Value* value_for_user(const Content& content);
  // Symbols for a node that has only been run.
  Symbols opaque_results(const graph::Node& node, const Symbols& inputs);
  Symbols refused(const graph::Node& node, const Symbols& inputs, std::string_view why);
  std::string complaint(std::string_view kind, std::string_view why) const;
  Wire placeholder(const Content& content, std::string_view kind, std::string_view why);
  bool is_known(const Content& content) const { return is_running_ || is_all_constant(content); }

  // calls.cpp
  Symbols apply(const OpDef& op, Symbols arguments);
  SymbolPtr apply(std::string_view full_name, Symbols arguments);
  graph::Data run_example(const OpDef& op, const Symbols& arguments) const;
  void run_probes(const OpDef& op, const Symbols& arguments, std::vector<Content>& results,
                  Content& list);
  Wires lower_call(Site& site);
  void forget_updated_statistics(const OpDef& op, const Symbols& arguments);
  void link_to_viewed(const OpDef& op, const Symbols& arguments, const Symbols& snapshots,
                      Symbols& results);

  // decompose.cpp
  Wires decompose(Site& site);

  // memory.cpp
  // As current(), but also for a symbol that has been reshaped.
  SymbolPtr contents_of(const SymbolPtr& symbol);
  SymbolPtr replay(const Symbol& view, SymbolPtr base);
  // Call it before changing a symbol's content.
  void touch(const SymbolPtr& symbol);
  // The same for a change that its rivals might see.
  void touch_memory(const SymbolPtr& symbol);
  void write(const SymbolPtr& target, const SymbolPtr& value);
  static void make_rivals(const SymbolPtr& a, const SymbolPtr& b);

  // builtins.cpp
  Symbols lower_builtin(const graph::Node& node, const Symbols& inputs);
  SymbolPtr size_of(const Content& tensor, int64_t dim);
  SymbolPtr computed_number(const graph::Node& node, const Symbols& inputs, const Wire& wire);
  SymbolPtr lower_arithmetic(const graph::Node& node, const Symbols& inputs);
  SymbolPtr lower_conversion(const graph::Node& node, const Symbols& inputs);

  // lists.cpp
  std::optional<Symbols> lower_list_call(const graph::Node& node, const Symbols& inputs);
  Symbols rearrange(const graph::Node& node, const Symbols& inputs);
  SymbolPtr item_at(const SymbolPtr& list, const SymbolPtr& index);
  void append(const SymbolPtr& list, const SymbolPtr& item);
  Symbols unpack(const SymbolPtr& list, size_t count);

  // control_flow.cpp
  void take_over(const SymbolPtr& symbol, const SymbolPtr& made);
  Symbols lower_if(const graph::Node& node, const SymbolPtr& condition, Frame& frame);
  Symbols lower_loop(const graph::Node& node, const Symbols& inputs, Frame& frame);
  Symbols emit_loop(const graph::Node& node, const Symbols& inputs, Frame& frame);
  Symbols unroll(const graph::Node& node, const Symbols& inputs, Frame& frame);
  Outcome finish(const Scope& scope, const Symbols& outputs);
  SymbolPtr snapshot(const SymbolPtr& symbol, int64_t boundary);
  SymbolPtr state_of(const SymbolPtr& symbol, int64_t boundary);
  SymbolPtr instantiate(const Symbol& shared, graph::Node* producer);
  void assign(const SymbolPtr& symbol, const Content& content);

  Builder builder_;
  Symbolics symbolics_;
  Weights weights_;
  std::unordered_map<const void*, SymbolPtr> by_identity_;
  // Keeps the addresses among those keys from being reused.
  graph::Data kept_;
  std::unordered_map<const graph::Graph*, std::shared_ptr<graph::Graph>> prepared_;
  int64_t serial_ = 0;
  int64_t placeholders_ = 0;
  Scope* scope_ = nullptr;
  // Only examples are wanted, and nothing is lowered.
  bool is_running_ = false;
  // In a block that the example does not run, so that an operator may fail on its values.
  bool is_speculating_ = false;
  // The outermost composite whose decomposition is being lowered, and all those inside it.
  std::vector<const OpDef*> opened_;
};

class Interpreter::Scope {
 public:
  Scope(Interpreter& owner, bool speculates, bool runs = false);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  // The serial number of the first symbol made inside.
  const int64_t boundary;
  // What each written symbol held before, by its serial number.
  std::map<int64_t, std::pair<SymbolPtr, Content>> written;

 private:
  Interpreter& owner_;
  Scope* outer_;
  bool was_speculating_;
  bool was_running_;
};

// Its tensors or its number, with a list flattened.
graph::Data run_operator(const OpDef& op, const graph::Data& arguments);
// Holds the arguments of run_operator as the dispatch takes them.
struct Arguments {
  Arguments(const OpDef& op, const graph::Data& data);

  std::vector<Value> held;
  ArgList args;
};
bool draws_numbers(const OpDef& op, const Symbols& arguments);
// The arguments for a run on the meta device.
graph::Data probe_arguments(const OpDef& op, const Symbols& arguments, int probe);

// The reasons of the kRefused nodes, in order and without repeats.
std::vector<std::string> refusals_in(const graph::Block& block);

}  // namespace rushlight::onnx
