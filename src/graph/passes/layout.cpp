// Keeps images channels-last from one packed convolution to the next.
//
// An image that may be laid out freely has a flag, which is computed at run time. If the flag is
// true, the plain operators would have made the image row-major, and it may lie in any way until
// prim::ToRowMajor restores it for a user that could tell. If it is false, nothing was changed.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/alias.h"
#include "graph/passes/inference.h"
#include "graph/passes/weighted.h"
#include "ops/define.h"
#include "ops/packed.h"

namespace rushlight::graph {
namespace {

bool is_convolution(const Node& node) {
  return node.is("prim::PackedConvolution") && node.get("row_major").boolean();
}

// Its result is smaller than its input, and so is cheaper to restore.
bool shrinks(const Node& node) {
  const std::string_view name = functional_name(node);
  const bool pools =
      name.find("_pool") != std::string::npos && (name.ends_with("2d") || name.ends_with("3d"));
  return node.outputs().size() == 1 && (pools || name == "mean");
}

// It is quick in either layout, and its result is new and is row-major if its inputs are.
bool follows_layout(const Node& node) {
  const std::string_view name = functional_name(node);
  if (name.empty() || node.outputs().size() != 1 || !node.output()->type.is_tensor()) return false;
  const OpDef& op = *tensor_op_of(node);
  if (name == "cat") {
    return node.input()->node()->is("prim::ListConstruct") && sole_user(node.input()) == &node;
  }
  return (op.functional ? op.functional : &op)->pointwise || shrinks(node) || name == "relu6" ||
         name == "prelu" || name == "batch_norm" || name == "pad" || name == "constant_pad_nd" ||
         name == "_interpolate" || name.starts_with("upsample_") ||
         name.starts_with("conv_transpose");
}

// The node whose inputs are the images that this one reads.
Node* reader_of(Node* node) { return node->is("aten::cat") ? node->input()->node() : node; }

bool reads_only_sizes(const Node& node) {
  return node.is("aten::size") || node.is("aten::dim") || node.is("aten::numel") ||
         node.is("prim::dtype") || node.is("prim::device");
}

// A permuted view whose one user gives a contiguous result for any strides.
bool hides_layout(const Node& node) {
  if (!node.is("aten::permute") && !node.is("aten::transpose")) return false;
  const Node* user = sole_user(node.output());
  return user && (user->is("aten::layer_norm") || user->is("aten::linear"));
}

class Layouts {
 public:
  explicit Layouts(Graph& graph) : graph_(graph), nodes_(graph.block().all_nodes()) {}

  void run() {
    if (std::none_of(nodes_.begin(), nodes_.end(), [](Node* n) { return is_convolution(*n); }))
      return;
    find_members();
    for (Node* node : nodes_) {
      if (members_.contains(node) && !add_flag(node)) members_.erase(node);
    }
    for (Node* node : nodes_) {
      if (members_.contains(node)) restore_for_others(node->output());
    }
  }

 private:
  // The convolutions, and the nodes that lead to one or to a smaller image.
  void find_members() {
    const AliasAnalysis aliases(graph_);
    std::unordered_set<const Value*> wanted;
    for (auto at = nodes_.rbegin(); at != nodes_.rend(); ++at) {
      Node* node = *at;
      if (!is_convolution(*node) &&
          !(follows_layout(*node) && (shrinks(*node) || wanted.contains(node->output())))) {
        continue;
      }
      members_.insert(node);
      for (const Value* input : reader_of(node)->inputs()) wanted.insert(input);
      const std::vector<Use>& uses = node->output()->uses();
      const auto readers = std::count_if(
          uses.begin(), uses.end(), [](const Use& use) { return !reads_only_sizes(*use.user); });
      if (!aliases.is_written_after(node->output(), *node)) continue;
      written_.insert(node->output());
      // A write to the image or to its restored copy would not show in the other.
      if (readers > 1) restored_for_all_.insert(node->output());
    }
  }

  // Null for an image that lies as the plain operators would have it by the time of this use.
  Value* flag_of(const Value* value, const Node& user) const {
    const auto found = flags_.find(value);
    const bool is_free = found != flags_.end() && !restored_for_all_.contains(value) &&
                         value->node()->block() == user.block();
    return is_free ? found->second : nullptr;
  }

  // Returns false if the node has no cause to be a member after all.
  bool add_flag(Node* node) {
    Node* reader = reader_of(node);
    std::vector<Value*> conditions;
    bool has_free_input = false;
    for (Value* input : reader->inputs()) {
      Value* flag = flag_of(input, *node);
      has_free_input |= flag != nullptr;
      if (const Datum* constant = input->constant()) {
        if (constant->is_tensor() && !is_row_major(constant->tensor())) return false;
      } else if (flag || is_mutable(input->type)) {
        Value* condition = flag ? flag : input;
        if (!Values(conditions).contains(condition)) conditions.push_back(condition);
      }
    }
    if (!is_convolution(*node) && !has_free_input) return false;
    if (works_in_place(*node) && !flag_of(node->input(), *node)) return false;

    Value* flag = conditions[0];
    if (conditions.size() > 1 || !has_free_input) {
      const InsertBefore point(reader);
      Node* test = graph_.insert("prim::IsRowMajor", conditions, {TypeKind::Bool});
      // A convolution goes by its input's memory format alone.
      test->set("by_format", is_convolution(*node) && node->inputs().size() == 1);
      flag = test->output();
    }
    for (int64_t i = 0; i < std::ssize(reader->inputs()); ++i) {
      Value* input = reader->input(i);
      Value* own = flag_of(input, *node);
      if (!own) continue;
      if (own == flag) {
        free_users_.insert(reader);
        continue;
      }
      const InsertBefore point(reader);
      Node* restore = graph_.insert("prim::ToRowMajor", {input, own, flag}, {input->type});
      free_users_.insert(restore);
      reader->replace_input(i, restore->output());
    }
    if (is_convolution(*node)) {
      const std::shared_ptr<Graph> body = node->get("Subgraph").graph()->copy();
      body->block().add_input(TypeKind::Bool);
      node->set("Subgraph", body)->add_input(flag);
    }
    flags_[node->output()] = flag;
    return true;
  }

  void restore_for_others(Value* image) {
    Node* restore = nullptr;
    const std::vector<Use> uses = image->uses();
    for (const Use& use : uses) {
      const Node& user = *use.user;
      const bool takes_any = free_users_.contains(&user) || hides_layout(user);
      if (takes_any && flag_of(image, user)) continue;
      // A write could change the sizes of the copy.
      if (reads_only_sizes(user) && !written_.contains(image)) continue;
      if (!restore) {
        const InsertBefore point(image->node()->next());
        restore = graph_.insert("prim::ToRowMajor", {image, flags_.at(image)}, {image->type});
      }
      use.user->replace_input(use.index, restore->output());
    }
  }

  Graph& graph_;
  std::vector<Node*> nodes_;
  std::unordered_set<const Node*> members_;
  std::unordered_set<const Node*> free_users_;
  std::unordered_set<const Value*> written_;
  std::unordered_set<const Value*> restored_for_all_;
  std::unordered_map<const Value*, Value*> flags_;
};

}  // namespace

void keep_channels_last(Graph& graph) { Layouts(graph).run(); }

// Its inputs are flags, which must all be true, and tensors.
Operation prepare_is_row_major(const Node& node) {
  check(node.outputs().size() == 1, "{} has one output", node.kind());
  return [by_format = node.get("by_format").boolean()](Call& call) {
    bool holds = true;
    for (int64_t i = 0; holds && i < call.size(); ++i) {
      if (call[i].is(DatumKind::Bool)) holds = call[i].boolean();
      if (!call[i].is_tensor()) continue;
      const Tensor& tensor = call[i].tensor();
      holds = by_format ? !tensor.is_sparse() && tensor.memory_format() == MemoryFormat::Contiguous
                        : is_row_major(tensor);
    }
    call.give(holds);
  };
}

// Takes an image and its flag, and perhaps the flag of its user, which takes it as it is if true.
Operation prepare_to_row_major(const Node& node) {
  check((node.inputs().size() == 2 || node.inputs().size() == 3) && node.outputs().size() == 1,
        "{} takes an image and one or two flags", node.kind());
  return [](Call& call) {
    const Tensor& image = call[0].tensor();
    const bool restores = call[1].boolean() && !(call.size() == 3 && call[2].boolean()) &&
                          image.strides() != Ints(contiguous_strides(image.sizes()));
    call.give(restores ? clone(image, MemoryFormat::Contiguous) : image);
  };
}

}  // namespace rushlight::graph
