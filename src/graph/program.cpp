#include "graph/program.h"

#include <algorithm>
#include <unordered_map>

#include "core/threads.h"
#include "graph/node_kinds.h"
#include "graph/operation.h"
#include "graph/rescue.h"

namespace rushlight::graph {
namespace {

constexpr int64_t kTripsBetweenPolls = 1024;

using Registers = SmallVector<int, 4>;
struct Instruction;

struct Sequence {
  Registers inputs;
  std::vector<Instruction> instructions;
  Registers outputs;
  // What only the outputs still need, and the inputs that nothing does.
  Registers dying;
};

struct Instruction {
  // Empty for an If, which has two blocks, and for a Loop, which has one.
  Operation operation;
  Registers inputs;
  Registers outputs;
  Registers dying;
  uint64_t last_uses = 0;
  std::vector<Sequence> blocks;
  std::shared_ptr<const Place> place;
};

class Compiler {
 public:
  explicit Compiler(const Graph& graph) : registers_(graph.value_count(), -1) {}

  Sequence compile(const Block& block) {
    Sequence sequence;
    sequence.inputs = define(*block.param_node());
    for (const Node* node : block.nodes()) {
      if (is_needless_constant(*node)) continue;
      try {
        sequence.instructions.push_back(compile(*node));
      } catch (Error& error) {
        if (node->place && node->blocks().empty()) error.add_note(describe_place(*node));
        throw;
      }
    }
    sequence.outputs = registers_of(block.outputs());
    sequence.dying = std::move(dying_[block.return_node()]);
    return sequence;
  }

  // The id of the value in each register. The first stays None, for inputs that are never read.
  std::vector<int> ids{-1};

 private:
  static bool is_needless_constant(const Node& node) {
    if (!node.is("prim::Constant")) return false;
    const std::vector<Use>& uses = node.output()->uses();
    const auto is_baked = [](const Use& use) { return is_baked_in(*use.user, use.index); };
    // For a list, one answer holds for all its uses.
    const bool is_list = node.output()->constant()->is(DatumKind::List);
    return std::all_of(uses.begin(), is_list && !uses.empty() ? uses.begin() + 1 : uses.end(),
                       is_baked);
  }

  // The node of the value's own block after which nothing needs the value.
  static const Node* last_user(const Value& value) {
    const Block* home = value.node()->block();
    const Node* last =
        value.node() == home->param_node() && !value.is_used() ? home->return_node() : value.node();
    for (const Use& use : value.uses()) {
      const Node* user = use.user;
      while (user && user->block() != home) user = user->block() ? user->block()->owner() : nullptr;
      if (user && last->is_before(*user)) last = user;
    }
    return last;
  }

  Registers define(const Node& node) {
    for (const Value* value : node.outputs()) {
      registers_[value->id()] = static_cast<int>(ids.size());
      ids.push_back(value->id());
      dying_[last_user(*value)].push_back(registers_[value->id()]);
    }
    return registers_of(node.outputs());
  }

  Registers registers_of(const std::vector<Value*>& values) const {
    Registers found;
    for (const Value* value : values) found.push_back(std::max(registers_[value->id()], 0));
    return found;
  }

  Instruction compile(const Node& node) {
    Instruction instruction;
    if (node.is("prim::If") || node.is("prim::Loop")) {
      for (const Block* block : node.blocks()) instruction.blocks.push_back(compile(*block));
    } else {
      instruction.operation = with_rescuer(node, prepare(node));
    }
    instruction.inputs = registers_of(node.inputs());
    instruction.outputs = define(node);
    instruction.dying = std::move(dying_[&node]);
    instruction.place = node.place;
    const Registers& inputs = instruction.inputs;
    for (int64_t i = 0; i < std::min<int64_t>(inputs.size(), 64); ++i) {
      const bool is_last = Span<int>(instruction.dying).contains(inputs[i]) &&
                           std::count(inputs.begin(), inputs.end(), inputs[i]) == 1;
      instruction.last_uses |= uint64_t{is_last} << i;
    }
    return instruction;
  }

  std::vector<int> registers_;
  std::unordered_map<const Node*, Registers> dying_;
};

class Frame {
 public:
  Frame(const std::vector<int>& ids, const Program::Watcher* watcher)
      : ids_(ids), watcher_(watcher), registers_(std::ssize(ids)) {}

  // Takes the block's inputs from `values`, and leaves its outputs there.
  template <class Values>
  void run(const Sequence& block, Values& values) {
    for (int64_t i = 0; i < block.inputs.size(); ++i)
      registers_[block.inputs[i]] = std::move(values[i]);
    if (watcher_) report(block.inputs);
    for (const Instruction& instruction : block.instructions) {
      if (instruction.operation) [[likely]] {
        run_operation(instruction);
      } else {
        run_blocks(instruction);
      }
      if (watcher_) report(instruction.outputs);
      release(instruction.dying);
    }
    values.clear();
    for (const int output : block.outputs) values.push_back(registers_[output]);
    release(block.dying);
  }

 private:
  void release(const Registers& dying) {
    for (const int index : dying) registers_[index] = {};
  }

  void report(const Registers& made) const {
    for (const int index : made) (*watcher_)(ids_[index], registers_[index]);
  }

  void run_operation(const Instruction& instruction) try {
    Call call(registers_.data(), instruction.inputs, instruction.outputs, instruction.last_uses);
    instruction.operation(call);
  } catch (Error& error) {
    if (instruction.place) error.add_note(to_text(*instruction.place));
    throw;
  }

  void run_blocks(const Instruction& instruction) {
    // Blocks and calls nest on the same stack.
    const Descent descent;
    const Registers& inputs = instruction.inputs;
    SmallVector<Datum, 4> values;
    if (instruction.blocks.size() == 2) {
      run(instruction.blocks[registers_[inputs[0]].boolean() ? 0 : 1], values);
    } else {
      // The first of the values is the condition on the way out of the block, and the index on
      // the way in.
      const int64_t trips = registers_[inputs[0]].integer();
      for (int64_t i = 1; i < inputs.size(); ++i) values.push_back(registers_[inputs[i]]);
      for (int64_t trip = 0; trip < trips && values[0].boolean(); ++trip) {
        if (++trips_ % kTripsBetweenPolls == 0) poll_interrupt();
        values[0] = trip;
        run(instruction.blocks[0], values);
      }
      values.erase_at(0);
    }
    for (int64_t i = 0; i < values.size(); ++i)
      registers_[instruction.outputs[i]] = std::move(values[i]);
  }

  const std::vector<int>& ids_;
  const Program::Watcher* watcher_;
  SmallVector<Datum, 16> registers_;
  // Of all loops together, since short ones inside one another are long.
  int64_t trips_ = 0;
};

}  // namespace

struct Program::Code {
  Sequence body;
  std::vector<int> ids;

  Data run(Data values, const Watcher* watcher) const {
    check<ErrorKind::Type>(std::ssize(values) == body.inputs.size(),
                           "a graph of {} inputs was given {}", body.inputs.size(), values.size());
    Frame(ids, watcher).run(body, values);
    return values;
  }
};

Program::Program(const Graph& graph) {
  lint(graph);
  Compiler compiler(graph);
  Sequence body = compiler.compile(graph.block());
  code_ = std::make_unique<const Code>(Code{std::move(body), std::move(compiler.ids)});
}

Program::~Program() = default;

Data Program::run(Data inputs) const { return code_->run(std::move(inputs), nullptr); }

Data Program::run(Data inputs, Watcher watcher) const {
  return code_->run(std::move(inputs), &watcher);
}

}  // namespace rushlight::graph
