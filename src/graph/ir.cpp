#include "graph/ir.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "graph/node_kinds.h"

namespace rushlight::graph {
namespace {

// Appending leaves this much room between positions, for later insertions.
constexpr uint64_t kAppendStep = uint64_t{1} << 36;

template <class T>
void check_index(const Node& node, const std::vector<T>& items, int64_t index, const char* what,
                 int64_t beyond = 0) {
  check<ErrorKind::Index>(index >= 0 && index < std::ssize(items) + beyond, "{} has no {} {}",
                          node.kind(), what, index);
}

// The node and those that enclose it, outermost last.
SmallVector<const Node*, 8> ancestry_of(const Node& node) {
  SmallVector<const Node*, 8> chain;
  for (const Node* at = &node; at; at = at->block()->owner()) {
    check(at->block() != nullptr, "a {} is not in its graph", at->kind());
    chain.push_back(at);
  }
  return chain;
}

void collect_nodes(const Block& block, bool nested, std::vector<Node*>& nodes) {
  for (Node* node = block.param_node()->next(); node != block.return_node(); node = node->next()) {
    nodes.push_back(node);
    if (!nested) continue;
    for (const Block* inner : node->blocks()) collect_nodes(*inner, true, nodes);
  }
}

// Copies the nodes before `end`, and returns what became of the block's outputs.
std::vector<Value*> copy_nodes(const Block& body, Values inputs, Node* end, ValueMap outer) {
  std::unordered_map<Value*, Value*> copies;
  for (int64_t i = 0; i < inputs.size(); ++i) copies[body.inputs()[i]] = inputs[i];
  const auto map = [&](Value* value) {
    const auto found = copies.find(value);
    return found == copies.end() ? outer(value) : found->second;
  };
  for (const Node* node : body.nodes()) {
    const Node* copy = end->graph().create_copy(*node, map)->move_before(end);
    for (Value* output : node->outputs()) copies[output] = copy->output(output->index());
  }
  std::vector<Value*> outputs;
  for (Value* output : body.outputs()) outputs.push_back(map(output));
  return outputs;
}

void copy_block(const Block& from, Block& to, ValueMap outer) {
  for (const Value* input : from.inputs()) to.add_input(input->type, input->name);
  for (Value* output : copy_nodes(from, to.inputs(), to.return_node(), outer))
    to.add_output(output);
}

}  // namespace

const Datum* Value::constant() const {
  static const Datum kNone{};
  if (!node_->is("prim::Constant")) return nullptr;
  const Datum* value = node_->find("value");
  return value ? value : &kNone;
}

void Value::replace_uses_with(Value* other) {
  while (other != this && !uses_.empty())
    uses_.back().user->replace_input(uses_.back().index, other);
}

void Value::replace_uses_after(const Node& node, Value* other) {
  for (const Use& use : std::vector(uses_)) {
    if (use.user->block() && node.is_before(*use.user)) use.user->replace_input(use.index, other);
  }
}

Value* Node::input(int64_t index) const {
  check_index(*this, inputs_, index, "input");
  return inputs_[index];
}

Value* Node::output(int64_t index) const {
  check_index(*this, outputs_, index, "output");
  return outputs_[index];
}

void Node::link_use(int64_t index) {
  std::vector<Use>& uses = inputs_[index]->uses_;
  use_positions_[index] = static_cast<int>(uses.size());
  uses.push_back({this, static_cast<int>(index)});
}

void Node::unlink_use(int64_t index) {
  std::vector<Use>& uses = inputs_[index]->uses_;
  const Use moved = uses.back();
  uses[use_positions_[index]] = moved;
  moved.user->use_positions_[moved.index] = use_positions_[index];
  uses.pop_back();
}

void Node::add_input(Value* value) { insert_input(std::ssize(inputs_), value); }

void Node::insert_input(int64_t index, Value* value) {
  check_index(*this, inputs_, index, "input", 1);
  check(value->node_->graph_ == graph_, "{} cannot use a value of another graph", kind_);
  inputs_.insert(inputs_.begin() + index, value);
  use_positions_.insert(use_positions_.begin() + index, 0);
  for (size_t i = index + 1; i < inputs_.size(); ++i) ++inputs_[i]->uses_[use_positions_[i]].index;
  link_use(index);
  resolved = nullptr;
}

void Node::replace_input(int64_t index, Value* value) {
  check(value->node_->graph_ == graph_, "{} cannot use a value of another graph", kind_);
  if (input(index)->type.kind() != value->type.kind() &&
      !inputs_[index]->type.is(TypeKind::Optional)) {
    resolved = nullptr;
  }
  unlink_use(index);
  inputs_[index] = value;
  link_use(index);
}

void Node::erase_input(int64_t index) {
  check_index(*this, inputs_, index, "input");
  unlink_use(index);
  inputs_.erase(inputs_.begin() + index);
  use_positions_.erase(use_positions_.begin() + index);
  for (size_t i = index; i < inputs_.size(); ++i) --inputs_[i]->uses_[use_positions_[i]].index;
  resolved = nullptr;
}

Value* Node::add_output(Type type) { return insert_output(std::ssize(outputs_), std::move(type)); }

Value* Node::insert_output(int64_t index, Type type) {
  check_index(*this, outputs_, index, "output", 1);
  Value* value = graph_->values_.emplace_back(std::make_unique<Value>()).get();
  value->type = std::move(type);
  value->node_ = this;
  value->id_ = graph_->value_count() - 1;
  outputs_.insert(outputs_.begin() + index, value);
  for (size_t i = index; i < outputs_.size(); ++i) outputs_[i]->index_ = static_cast<int>(i);
  return value;
}

void Node::erase_output(int64_t index) {
  check(!output(index)->is_used(), "output {} of {} is still in use", index, kind_);
  outputs_.erase(outputs_.begin() + index);
  for (size_t i = index; i < outputs_.size(); ++i) outputs_[i]->index_ = static_cast<int>(i);
}

Block* Node::add_block() {
  int depth = 0;
  for (const Block* at = block_; at && at->owner_; at = at->owner_->block_) ++depth;
  check(depth < kMaxNesting, "blocks cannot be nested more than {} deep", kMaxNesting);
  return blocks_.emplace_back(graph_->create_block(this));
}

void Node::erase_block(int64_t index) {
  check_index(*this, blocks_, index, "block");
  const Block& block = *blocks_[index];
  Node* end = block.return_;
  while (!end->inputs_.empty()) end->erase_input(std::ssize(end->inputs_) - 1);
  while (end->previous_ != block.param_) end->previous_->destroy();
  blocks_.erase(blocks_.begin() + index);
}

const Datum* Node::find(std::string_view attribute) const {
  for (const Attribute& own : attributes_) {
    if (own.name == attribute) return &own.value;
  }
  return nullptr;
}

const Datum& Node::get(std::string_view attribute) const {
  const Datum* value = find(attribute);
  check(value != nullptr, "{} has no attribute '{}'", kind_, attribute);
  return *value;
}

Node* Node::set(std::string_view attribute, Datum value) {
  if (const Datum* own = find(attribute)) {
    *const_cast<Datum*>(own) = std::move(value);
  } else {
    attributes_.push_back({std::string(attribute), std::move(value)});
  }
  return this;
}

void Node::unset(std::string_view attribute) {
  std::erase_if(attributes_, [&](const Attribute& own) { return own.name == attribute; });
}

bool Node::is_before(const Node& other) const {
  if (block_ && block_ == other.block_) return position_ < other.position_;
  auto ours = ancestry_of(*this);
  auto theirs = ancestry_of(other);
  while (!ours.empty() && !theirs.empty() && ours.back() == theirs.back()) {
    ours.pop_back();
    theirs.pop_back();
  }
  if (ours.empty() || theirs.empty()) return ours.empty();
  const Block* our_block = ours.back()->block_;
  const Block* their_block = theirs.back()->block_;
  if (our_block == their_block) return ours.back()->position_ < theirs.back()->position_;
  check(our_block->owner_ != nullptr, "nodes of two graphs have no order");
  const std::vector<Block*>& siblings = our_block->owner_->blocks_;
  return std::find(siblings.begin(), siblings.end(), our_block) <
         std::find(siblings.begin(), siblings.end(), their_block);
}

void Node::unlink() {
  if (!block_) return;
  check(previous_ && next_, "a block cannot lose its {}", kind_);
  previous_->next_ = next_;
  next_->previous_ = previous_;
  block_ = nullptr;
}

// Where there is no room, this spreads out the fewest following nodes that leave more room than
// the square of their number, which keeps the cost of an insertion logarithmic on average.
void Node::take_position() {
  const uint64_t low = previous_->position_;
  uint64_t count = 1;
  const Node* end = next_;
  for (; end->next_ && end->position_ - low <= (count + 1) * (count + 1); end = end->next_) ++count;
  Node* first = this;
  uint64_t step = std::min((end->position_ - low) / (count + 1), kAppendStep);
  if (step == 0) {
    first = block_->param_->next_;
    step = kAppendStep;
  }
  for (Node* node = first; node != end; node = node->next_) {
    node->position_ = node->previous_->position_ + step;
  }
}

Node* Node::move_before(Node* other) {
  check(other->block_ && other->previous_ && other->graph_ == graph_ && !destroyed_,
        "a {} cannot go before this {}", kind_, other->kind_);
  if (other == this) return this;
  for (const Node* at = other; at && !blocks_.empty();
       at = at->block_ ? at->block_->owner_ : nullptr) {
    check(at != this, "a {} cannot go inside itself", kind_);
  }
  unlink();
  block_ = other->block_;
  previous_ = other->previous_;
  next_ = other;
  previous_->next_ = next_->previous_ = this;
  take_position();
  return this;
}

Node* Node::move_after(Node* other) {
  check(other->block_ && other->next_, "a {} cannot go after this {}", kind_, other->kind_);
  return other == this ? this : move_before(other->next_);
}

void Node::destroy() {
  for (const Value* value : outputs_)
    check(!value->is_used(), "an output of {} is still in use", kind_);
  if (block_ && graph_->insert_point == this && next_) graph_->insert_point = next_;
  unlink();
  while (!blocks_.empty()) erase_block(std::ssize(blocks_) - 1);
  while (!inputs_.empty()) erase_input(std::ssize(inputs_) - 1);
  attributes_.clear();
  destroyed_ = true;
}

Value* Block::add_input(Type type, std::string name) {
  Value* input = param_->add_output(std::move(type));
  input->name = std::move(name);
  return input;
}

std::vector<Node*> Block::nodes() const {
  std::vector<Node*> nodes;
  collect_nodes(*this, false, nodes);
  return nodes;
}

std::vector<Node*> Block::all_nodes() const {
  std::vector<Node*> nodes;
  collect_nodes(*this, true, nodes);
  return nodes;
}

Graph::Graph() {
  block_ = create_block(nullptr);
  insert_point = block_->return_;
}

Graph::~Graph() = default;

Block* Graph::create_block(Node* owner) {
  Block* block = blocks_.emplace_back(std::make_unique<Block>()).get();
  block->owner_ = owner;
  Node* first = block->param_ = create("prim::Param");
  Node* last = block->return_ = create("prim::Return");
  first->block_ = last->block_ = block;
  first->next_ = last;
  last->previous_ = first;
  last->position_ = std::numeric_limits<uint64_t>::max();
  return block;
}

Node* Graph::create(std::string_view kind, Values inputs, Span<Type> outputs) {
  Node* node = nodes_.emplace_back(std::make_unique<Node>()).get();
  node->kind_ = kind;
  node->graph_ = this;
  node->place = place;
  node->scope = scope;
  for (Value* input : inputs) node->add_input(input);
  for (const Type& type : outputs) node->add_output(type);
  return node;
}

Node* Graph::create_copy(const Node& node, ValueMap map) {
  Node* copy = create(node.kind());
  for (Value* input : node.inputs()) copy->add_input(map(input));
  for (const Value* output : node.outputs()) copy->add_output(output->type)->name = output->name;
  for (const Block* block : node.blocks()) copy_block(*block, *copy->add_block(), map);
  copy->attributes_ = node.attributes_;
  if (node.place) copy->place = node.place;
  if (!node.scope.empty()) copy->scope = node.scope;
  copy->resolved = node.resolved;
  return copy;
}

Node* Graph::insert(std::string_view kind, Values inputs, Span<Type> outputs) {
  return create(kind, inputs, outputs)->move_before(insert_point);
}

Value* Graph::insert_constant(Datum value, std::optional<Type> type) {
  Node* node = insert("prim::Constant", {}, type ? *type : type_of(value));
  if (!value.is_none()) node->set("value", std::move(value));
  node->place = nullptr;
  node->scope.clear();
  return node->output();
}

std::vector<Value*> Graph::insert_copy(const Block& body, Values inputs) {
  check(inputs.size() == std::ssize(body.inputs()), "a graph of {} inputs was given {}",
        body.inputs().size(), inputs.size());
  return copy_nodes(body, inputs, insert_point, [](Value* value) { return value; });
}

std::shared_ptr<Graph> Graph::copy() const {
  auto graph = std::make_shared<Graph>();
  copy_block(*block_, graph->block(), [](Value* value) -> Value* {
    fail("an output of {} is used where it is not defined", value->node()->kind());
  });
  return graph;
}

InsertBefore::InsertBefore(Node* node)
    : graph_(node->graph()),
      point_(std::exchange(graph_.insert_point, node)),
      place_(std::exchange(graph_.place, node->place)),
      scope_(std::exchange(graph_.scope, node->scope)) {}

InsertBefore::~InsertBefore() {
  // A destroyed node still knows what followed it.
  while (point_->is_destroyed() && point_->next()) point_ = point_->next();
  graph_.insert_point = point_;
  graph_.place = std::move(place_);
  graph_.scope = std::move(scope_);
}

std::string describe_place(const Node& node) { return node.place ? to_text(*node.place) : ""; }

}  // namespace rushlight::graph
