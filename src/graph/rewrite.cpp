#include "graph/rewrite.h"

#include <algorithm>
#include <unordered_map>

#include "core/dispatch.h"
#include "graph/containers.h"
#include "graph/operators.h"
#include "graph/text.h"

namespace rushlight::graph {
namespace {

struct Rule {
  Rewrite source;
  std::shared_ptr<const Graph> pattern;
  std::shared_ptr<const Graph> replacement;
  // The pattern's nodes, less its constants, last first.
  std::vector<const Node*> nodes;
};

Rule compile(const Rewrite& rewrite) {
  Rule rule{rewrite, parse_graph(rewrite.pattern), nullptr, {}};
  const Graph& pattern = *rule.pattern;
  std::vector<bool> reached(pattern.value_count());
  const std::vector<Node*> nodes = pattern.block().nodes();
  for (auto at = nodes.rbegin(); at != nodes.rend(); ++at) {
    const Node* node = *at;
    if (node->is("prim::Constant")) continue;
    check<ErrorKind::Value>(node->blocks().empty(), "a pattern cannot hold a {}", node->kind());
    const bool leads_to_root = std::any_of(node->outputs().begin(), node->outputs().end(),
                                           [&](const Value* v) { return reached[v->id()]; });
    check<ErrorKind::Value>(leads_to_root || rule.nodes.empty(),
                            "the pattern's {} does not lead to its last node", node->kind());
    for (const Value* input : node->inputs()) reached[input->id()] = true;
    rule.nodes.push_back(node);
  }
  check<ErrorKind::Value>(!rule.nodes.empty(), "a pattern needs a node that is no constant");
  for (const Value* output : pattern.outputs()) {
    check<ErrorKind::Value>(output->node() != pattern.block().param_node() && !output->constant(),
                            "a pattern must return what it computes, not %{}", output->name);
  }
  if (rewrite.build) return rule;

  rule.replacement = parse_graph(rewrite.replacement);
  const Graph& replacement = *rule.replacement;
  check<ErrorKind::Value>(replacement.inputs().size() == pattern.inputs().size() &&
                              replacement.outputs().size() == pattern.outputs().size(),
                          "the pattern has {} inputs and {} outputs, but the replacement {} and {}",
                          pattern.inputs().size(), pattern.outputs().size(),
                          replacement.inputs().size(), replacement.outputs().size());
  for (const Value* input : replacement.inputs()) {
    check<ErrorKind::Value>(!input->is_used() || reached[pattern.inputs()[input->index()]->id()],
                            "the replacement uses %{}, but the pattern does not", input->name);
  }
  return rule;
}

bool is_same_attribute(const Datum& stated, const Datum* found) {
  if (!found || stated.kind() != found->kind()) return false;
  const bool is_sequence = stated.is(DatumKind::List) || stated.is(DatumKind::Tuple);
  return is_sequence ? is_equal(stated, *found) : is_identical(stated, *found);
}

// One attempt at one root.
class Matcher {
 public:
  Matcher(const Rule& rule, Node* root) : rule_(rule), bound_(rule.pattern->value_count()) {
    nodes_.push_back(root);
  }

  // Each of the pattern's nodes is found through an output that a later one has bound.
  bool finds_shape() {
    Node* root = nodes_.front();
    for (const Node* wanted : rule_.nodes) {
      Node* node = root;
      for (const Value* output : wanted->outputs()) {
        if (bound_[output->id()]) node = bound_[output->id()]->node();
      }
      if (node->block() != root->block() || !fits(*wanted, *node)) return false;
      if (!is_member(node)) nodes_.push_back(node);
    }
    std::sort(nodes_.begin(), nodes_.end(),
              [](const Node* a, const Node* b) { return a->is_before(*b); });
    return is_self_contained();
  }

  bool can_run_at_root(const AliasAnalysis& aliases) const {
    if (is_unbroken()) return true;
    for (size_t i = 0; i + 1 < nodes_.size(); ++i) {
      const Node& node = *nodes_[i];
      if (has_side_effects(node) || is_random(node) || !writes_only_inside(node, aliases)) {
        return false;
      }
      for (size_t k = i; k + 1 < nodes_.size(); ++k) {
        if (aliases.modes_may_differ(*nodes_[k], *nodes_[k + 1])) return false;
        for (const Value* input : node.inputs()) {
          if (!aliases.is_unchanged(input, *nodes_[k], *nodes_[k + 1])) return false;
        }
      }
    }
    return true;
  }

  Match match(const AliasAnalysis& aliases) const {
    Match match{nodes_.back(), &aliases, {}};
    const auto add = [&](const Value* value) {
      if (bound_[value->id()]) match.values.emplace_back(value, bound_[value->id()]);
    };
    for (const Value* input : rule_.pattern->inputs()) add(input);
    for (const Node* node : rule_.pattern->block().nodes()) {
      for (const Value* output : node->outputs()) add(output);
    }
    return match;
  }

  bool replace(const Match& match, AliasAnalysis& aliases) const {
    Node* root = match.root;
    Node* before = root->previous();
    const std::vector<Value*> results = insert_replacement(match);
    const std::vector<Value*> outputs = bound(rule_.pattern->outputs());
    check(results.size() == outputs.size(), "a rewrite gave {} values for {} outputs",
          results.size(), outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!shares_written_memory(outputs[i], results[i], aliases)) continue;
      while (root->previous() != before) root->previous()->destroy();
      return false;
    }
    for (Node* node = before->next(); node != root; node = node->next()) {
      if (!node->place) node->place = root->place;
      if (node->scope.empty()) node->scope = root->scope;
      aliases.note(*node);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      Value* result = results[i];
      if (before->is_before(*result->node()) && result->type == outputs[i]->type) {
        result->type = outputs[i]->type;
        result->name = outputs[i]->name;
      }
      aliases.equate(outputs[i], result);
      outputs[i]->replace_uses_with(result);
    }
    for (auto at = nodes_.rbegin(); at != nodes_.rend(); ++at) (*at)->destroy();
    return true;
  }

 private:
  bool is_member(const Node* node) const {
    return std::find(nodes_.begin(), nodes_.end(), node) != nodes_.end();
  }

  // Null for an input that the pattern does not use.
  std::vector<Value*> bound(Values values) const {
    std::vector<Value*> found;
    for (const Value* value : values) found.push_back(bound_[value->id()]);
    return found;
  }

  bool bind(const Value* wanted, Value* value) {
    if (const Datum* constant = wanted->constant()) {
      bound_[wanted->id()] = value;
      return is_same_attribute(*constant, value->constant());
    }
    if (bound_[wanted->id()]) return bound_[wanted->id()] == value;
    bound_[wanted->id()] = value;
    if (wanted->node() != rule_.pattern->block().param_node()) {
      return wanted->index() == value->index() && wanted->node()->kind() == value->node()->kind();
    }
    return wanted->type.is_tensor() || value->type.is_subtype_of(wanted->type);
  }

  bool fits(const Node& wanted, const Node& node) {
    if (wanted.kind() != node.kind() || wanted.inputs().size() != node.inputs().size() ||
        wanted.outputs().size() != node.outputs().size() || !node.blocks().empty()) {
      return false;
    }
    for (const Node::Attribute& attribute : wanted.attributes()) {
      if (!is_same_attribute(attribute.value, node.find(attribute.name))) return false;
    }
    for (size_t i = 0; i < node.outputs().size(); ++i) {
      if (!bind(wanted.outputs()[i], node.outputs()[i])) return false;
    }
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (!bind(wanted.inputs()[i], node.inputs()[i])) return false;
    }
    return true;
  }

  bool is_self_contained() const {
    for (const Value* input : bound(rule_.pattern->inputs())) {
      if (input && is_member(input->node())) return false;
    }
    const std::vector<Value*> outputs = bound(rule_.pattern->outputs());
    for (const Node* node : nodes_) {
      for (const Value* value : node->outputs()) {
        const bool is_output = std::find(outputs.begin(), outputs.end(), value) != outputs.end();
        if (is_output && node == nodes_.back()) continue;
        for (const Use& use : value->uses()) {
          if (!is_member(use.user) && !(is_output && nodes_.back()->is_before(*use.user))) {
            return false;
          }
        }
      }
    }
    return true;
  }

  // Whether only constants, and no great number of them, stand between the nodes.
  bool is_unbroken() const {
    constexpr int kMaxConstants = 64;
    int constants = 0;
    for (const Node* node = nodes_.back(); node != nodes_.front(); node = node->previous()) {
      if (is_member(node)) continue;
      if (!node->is("prim::Constant") || ++constants > kMaxConstants) return false;
    }
    return true;
  }

  bool writes_only_inside(const Node& node, const AliasAnalysis& aliases) const {
    if (node.find("Subgraph")) return !is_writer(node);
    bool is_inside = true;
    for_each_bit(own_effects(node).written, [&](int i) {
      for (const Value* input : bound(rule_.pattern->inputs())) {
        is_inside &= !input || !aliases.may_alias(input, node.input(i));
      }
    });
    return is_inside;
  }

  // Whether a result that was fresh would now be an alias of an input, and a write could tell.
  bool shares_written_memory(const Value* output, const Value* result,
                             const AliasAnalysis& aliases) const {
    const Node& root = *nodes_.back();
    const std::vector<Value*> inputs = bound(rule_.pattern->inputs());
    return std::any_of(inputs.begin(), inputs.end(), [&](const Value* input) {
      return input && aliases.may_alias(result, input) && !was_alias(output, input, aliases) &&
             (aliases.is_written_after(output, root) || aliases.is_written_after(input, root));
    });
  }

  // Later flows, such as a branch that yields either, also put two values in one group. So this
  // asks for a chain of matched nodes whose schemas say that they alias.
  bool was_alias(const Value* value, const Value* input, const AliasAnalysis& aliases) const {
    while (value != input && is_member(value->node()) && !value->node()->inputs().empty()) {
      const OpDef* op = tensor_op_of(*value->node());
      if (!op || own_effects(*value->node()).keeps_arguments)
        return aliases.may_alias(value, input);
      if (!op->may_alias) return false;
      value = value->node()->input(0);
    }
    return value == input;
  }

  std::vector<Value*> insert_replacement(const Match& match) const {
    Graph& graph = match.root->graph();
    const InsertBefore here(match.root);
    if (rule_.source.build) return rule_.source.build(graph, match);
    Node* before = match.root->previous();
    std::vector<Value*> results =
        graph.insert_copy(rule_.replacement->block(), bound(rule_.pattern->inputs()));
    // The overloads depend on the types of what was matched.
    for (Node* node = before->next(); node != match.root; node = node->next()) {
      node->resolved = nullptr;
    }
    return results;
  }

  const Rule& rule_;
  // By the id of the pattern's value.
  std::vector<Value*> bound_;
  // In order, once the shape is found.
  std::vector<Node*> nodes_;
};

}  // namespace

Value* Match::value(std::string_view name) const {
  for (const auto& [wanted, found] : values) {
    if (wanted->name == name) return found;
  }
  fail<ErrorKind::Key>("the pattern has no value %{}", name);
}

struct Rewriter::Rules {
  std::unordered_map<std::string, std::vector<Rule>> by_root;
};

Rewriter::Rewriter(const std::vector<Rewrite>& rewrites) {
  auto rules = std::make_unique<Rules>();
  for (const Rewrite& rewrite : rewrites) {
    Rule rule = compile(rewrite);
    std::vector<Rule>& list = rules->by_root[rule.nodes.front()->kind()];
    list.push_back(std::move(rule));
  }
  rules_ = std::move(rules);
}

Rewriter::~Rewriter() = default;

int64_t Rewriter::run(Graph& graph) const {
  std::optional<AliasAnalysis> aliases;
  int64_t count = 0;
  for (Node* node : graph.block().all_nodes()) {
    const auto candidates = rules_->by_root.find(node->kind());
    if (candidates == rules_->by_root.end() || node->is_destroyed()) continue;
    for (const Rule& rule : candidates->second) {
      Matcher matcher(rule, node);
      if (!matcher.finds_shape()) continue;
      if (!aliases) aliases.emplace(graph);
      if (!matcher.can_run_at_root(*aliases)) continue;
      const Match match = matcher.match(*aliases);
      if (rule.source.guard && !rule.source.guard(match)) continue;
      if (!matcher.replace(match, *aliases)) continue;
      ++count;
      break;
    }
  }
  return count;
}

}  // namespace rushlight::graph
