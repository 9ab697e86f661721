// Runs a prim::FusionGroup: finds the form that suits its inputs, or else runs its nodes.
#include <algorithm>
#include <atomic>
#include <bit>
#include <mutex>

#include "core/fork_gate.h"
#include "core/recent.h"
#include "graph/fuser/fuser.h"
#include "graph/fuser/kernel.h"
#include "graph/fuser/roles.h"
#include "graph/fuser/specialize.h"
#include "graph/operators.h"
#include "graph/program.h"
#include "kernels/fold.h"
#include "ops/pointwise_types.h"

namespace rushlight::graph {
namespace {

constexpr int64_t kKeptForms = 32;

std::atomic<int64_t> form_count{0};

// Whether the inputs are such that no layer has to see the operators one by one.
bool is_plain(const Data& inputs) {
  LayerSet layers = thread_layers.included;
  for (const Datum& input : inputs) {
    if (!input.is_tensor()) continue;
    const Tensor& tensor = input.tensor();
    if (tensor.numel() == 0 || tensor.device().type != DeviceType::CPU) return false;
    layers |= tensor.layers();
  }
  return (layers & ~thread_layers.excluded) == 0;
}

// All that a form depends on: dtypes, ranks, which sizes are 1, too long to reduce or equal to one
// another, the order of the strides, and the numbers that do more than enter a loop.
class Pattern {
 public:
  Ints words() const { return words_; }

  void add(const Datum& input, bool counts_value) {
    words_.push_back(static_cast<int64_t>(input.kind()));
    if (input.is_number() && counts_value) add_value(input.scalar());
    if (!input.is_tensor()) return;
    const Tensor& tensor = input.tensor();
    const bool is_number = tensor.impl()->is_number;
    words_.push_back(tensor.dim() << 16 | static_cast<int64_t>(tensor.dtype()) << 8 |
                     tensor.is_dense() << 1 | is_number);
    if (is_number && counts_value) add_value(Scalar::load(tensor.bytes(), tensor.dtype()));
    for (int64_t d = 0; d < tensor.dim(); ++d) {
      const int64_t size = tensor.sizes()[d];
      const int64_t stride = tensor.strides()[d];
      int64_t smaller = 0;
      for (const int64_t other : tensor.strides()) smaller += other < stride;
      words_.push_back(class_of(size) << 32 | smaller << 3 | std::min<int64_t>(stride, 2) << 1 |
                       (size > kernels::kLongestRow));
    }
  }

 private:
  void add_value(const Scalar& value) {
    const auto parts = value.to<Complex128>();
    words_.push_back(value.is_inexact() ? std::bit_cast<int64_t>(parts.real())
                                        : value.to<int64_t>());
    words_.push_back(std::bit_cast<int64_t>(parts.imag()));
  }

  int64_t class_of(int64_t size) {
    const int64_t position = std::find(sizes_.begin(), sizes_.end(), size) - sizes_.begin();
    if (position == sizes_.size()) sizes_.push_back(size);
    return position;
  }

  SmallVector<int64_t, 64> words_;
  SmallVector<int64_t, 8> sizes_{1};
};

class Group {
 public:
  explicit Group(std::shared_ptr<const Graph> graph) : graph_(std::move(graph)), nodes_(*graph_) {
    const auto counts_value = [](const Use& use) {
      const OpDef* op = tensor_op_of(*use.user);
      return !op || !op->pointwise;
    };
    for (const Value* input : graph_->inputs()) {
      counts_value_.push_back(std::ranges::any_of(input->uses(), counts_value));
    }
  }
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() { form_count -= forms_.size(); }

  Data run(Data inputs) {
    if (is_plain(inputs) && is_fusing()) {
      try {
        if (const std::shared_ptr<const Program> form = form_for(inputs)) return form->run(inputs);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
        // The nodes raise it again, with the operator's name and the user's line.
      }
    }
    return nodes_.run(std::move(inputs));
  }

 private:
  std::shared_ptr<const Program> form_for(const Data& inputs) {
    Pattern pattern;
    for (size_t i = 0; i < inputs.size(); ++i) pattern.add(inputs[i], counts_value_[i]);
    {
      const BriefLock lock(mutex_);
      if (const auto* form = forms_.find(pattern.words())) return *form;
    }
    const std::shared_ptr<Graph> fused = fuser::specialize(*graph_, inputs);
    std::shared_ptr<const Program> form = fused ? std::make_shared<Program>(*fused) : nullptr;
    const BriefLock lock(mutex_);
    const int64_t before = forms_.size();
    forms_.add(pattern.words(), form);
    form_count += forms_.size() - before;
    return form;
  }

  std::shared_ptr<const Graph> graph_;
  Program nodes_;
  std::vector<bool> counts_value_;
  std::mutex mutex_;
  // Null where nothing is gained.
  RecentlyUsed<std::shared_ptr<const Program>> forms_{kKeptForms};
};

}  // namespace

Operation prepare_fusion_group(const Node& node) {
  const std::shared_ptr<Graph>& body = node.get("Subgraph").graph();
  check(body->inputs().size() == node.inputs().size(), "a {} of {} inputs cannot run a graph of {}",
        node.kind(), node.inputs().size(), body->inputs().size());
  // A graph's text may put anything there.
  for (const Node* inner : body->block().nodes()) {
    const OpDef* op = tensor_op_of(*inner);
    check(inner->is("prim::Constant") || (op && fuser::role_of(*op) != fuser::Role::None),
          "a {} cannot hold {}", node.kind(), inner->kind());
  }
  return [group = std::make_shared<Group>(body)](Call& call) {
    call.give_all(group->run(call.inputs()));
  };
}

std::string fused_kernel_code(const Graph& graph, Data inputs) {
  const std::shared_ptr<Graph> grouped = graph.copy();
  fuse(*grouped);
  Data values(grouped->value_count());
  Program(*grouped).run(std::move(inputs), [&](int id, const Datum& value) { values[id] = value; });
  std::string code;
  for (const Node* node : grouped->block().nodes()) {
    if (!node->is("prim::FusionGroup")) continue;
    Data given;
    for (const Value* input : node->inputs()) {
      given.push_back(input->constant() ? *input->constant() : values[input->id()]);
    }
    const std::shared_ptr<Graph> form = fuser::specialize(*node->get("Subgraph").graph(), given);
    for (const Node* inner : form ? form->block().nodes() : std::vector<Node*>()) {
      if (const Datum* kernel = inner->find("kernel")) {
        code += fuser::listing_of(static_cast<const fuser::Kernel&>(kernel->opaque()));
      }
    }
  }
  check(!code.empty(), "nothing in the graph is fused for these inputs");
  return code;
}

int64_t cached_specializations() { return form_count; }

}  // namespace rushlight::graph
