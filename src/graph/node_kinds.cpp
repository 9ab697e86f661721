// The kinds of nodes that no signature describes.
#include "graph/node_kinds.h"

#include <array>
#include <cstdio>

#include "graph/containers.h"
#include "graph/fuser/fuser.h"
#include "graph/future.h"
#include "graph/object.h"
#include "graph/operation.h"
#include "graph/passes/inference.h"
#include "graph/passes/kinds.h"
#include "graph/text.h"
#include "ops/ops.h"

namespace rushlight::graph {
namespace {

constexpr int64_t kShownElements = 1000;
constinit thread_local int16_t depth = 0;

std::string plain_tensor_text(const Tensor& tensor) {
  std::string text = format_text("tensor({}, {}", tensor.dtype(), tensor.sizes());
  if (tensor.has_data() && tensor.numel() <= kShownElements) {
    const Tensor flat = reshape(tensor, -1);
    for (int64_t i = 0; i < flat.numel(); ++i) {
      text += (i == 0 ? ": " : " ") + to_text(item(select(flat, 0, i)));
    }
  }
  return text + ")";
}

// A graph's text may give any node any number of inputs and outputs. -1 stands for any.
void check_arity(const Node& node, int64_t inputs, int64_t outputs) {
  check((inputs < 0 || std::ssize(node.inputs()) == inputs) &&
            (outputs < 0 || std::ssize(node.outputs()) == outputs),
        "{} cannot have {} inputs and {} outputs", node.kind(), node.inputs().size(),
        node.outputs().size());
}

template <int kInputs, int kOutputs, void (*kRun)(Call&)>
Operation plain(const Node& node) {
  check_arity(node, kInputs, kOutputs);
  return kRun;
}

// Each run gets its own lists and dicts, which it may change.
Datum fresh_copy(const Datum& constant) {
  if (constant.kind() < DatumKind::List || constant.kind() > DatumKind::Dict) return constant;
  const Descent descent;
  if (constant.is(DatumKind::Dict)) {
    auto copy = make_ref<Dict>();
    for (const Dict::Entry& entry : constant.dict().entries())
      copy->set(entry.first, fresh_copy(entry.second));
    return copy;
  }
  Data items = constant.items();
  for (Datum& item : items) item = fresh_copy(item);
  return constant.is(DatumKind::List) ? Datum::list(std::move(items))
                                      : Datum::tuple(std::move(items));
}

Operation constant(const Node& node) {
  check_arity(node, 0, 1);
  return [value = *node.output()->constant()](Call& call) { call.give(fresh_copy(value)); };
}

void make_list(Call& call) { call.give(Datum::list(call.inputs())); }
void make_tuple(Call& call) { call.give(Datum::tuple(call.inputs())); }
void pass_on(Call& call) { call.give(call[0]); }
void give_none(Call& call) { call.give({}); }

void unpack(Call& call) {
  const Data& items = call[0].items();
  check<ErrorKind::Value>(std::ssize(items) == call.output_count(),
                          "cannot unpack {} values into {}", items.size(), call.output_count());
  for (int64_t i = 0; i < call.output_count(); ++i) call.give(items[i], i);
}

void tuple_item(Call& call) {
  const Data& items = call[0].items();
  const int64_t index = call[1].integer();
  check<ErrorKind::Index>(index >= -std::ssize(items) && index < std::ssize(items),
                          "a tuple of {} items has no item {}", items.size(), index);
  call.give(items[index < 0 ? index + items.size() : index]);
}

void make_dict(Call& call) {
  check(call.size() % 2 == 0, "a dict needs a value for each key");
  auto dict = make_ref<Dict>();
  for (int64_t i = 0; i < call.size(); i += 2) dict->set(call[i], call[i + 1]);
  call.give(dict);
}

Operation create_object(const Node& node) {
  check_arity(node, 0, 1);
  return [name = node.output()->type.name()](Call& call) { call.give(make_ref<Object>(name)); };
}

Operation get_attribute(const Node& node) {
  check_arity(node, 1, 1);
  return [name = node.get("name").text()](Call& call) { call.give(call[0].object().get(name)); };
}

Operation set_attribute(const Node& node) {
  check_arity(node, 2, 0);
  return [name = node.get("name").text(), type = node.input(1)->type.without_facts()](Call& call) {
    Object& object = call[0].object();
    // A scripted class makes its attributes by assigning to them.
    if (!object.find(name)) return object.add({name, type, Object::Role::Plain, call[1]});
    object.set(name, call[1]);
  };
}

Operation call_function(const Node& node) {
  return [callee = std::make_shared<const Executor>(node.get("callee").graph())](Call& call) {
    const Descent descent;
    call.give_all(callee->fallback()->program.run(call.inputs()));
  };
}

Operation call_method(const Node& node) {
  if (node.find("callee")) return call_function(node);
  check(!node.inputs().empty(), "a method needs an object");
  return [name = node.get("name").text()](Call& call) {
    const Descent descent;
    call.give_all(call[0].object().method(name)->executor().run(call.inputs()));
  };
}

Operation fork_task(const Node& node) {
  check_arity(node, -1, 1);
  const std::shared_ptr<Graph>& body = node.get("Subgraph").graph();
  check(body->outputs().size() == 1, "a forked graph must have one output");
  return
      [task = std::make_shared<const Executor>(body), type = body->outputs()[0]->type](Call& call) {
        const auto run = [task, inputs = call.inputs()] {
          const Descent descent;
          return task->run(inputs)[0];
        };
        call.give(Future::fork(run, type));
      };
}

void print_line(Call& call) {
  std::string line;
  for (int64_t i = 0; i < call.size(); ++i) line += (i > 0 ? " " : "") + to_text(call[i]);
  host().print(line + "\n");
}

void raise_exception(Call& call) {
  const std::string message = call.size() > 0 ? to_text(call[0]) : "";
  throw Raised(call.size() > 1 && !call[1].is_none() ? to_text(call[1]) + ": " + message : message);
}

Operation test_type(const Node& node) {
  check_arity(node, 1, 1);
  std::vector<Type> types;
  for (const Datum& text : node.get("types").items()) types.push_back(parse_type(text.text()));
  return [types](Call& call) {
    const auto holds = [&](const Type& type) { return is_instance(call[0], type); };
    call.give(std::any_of(types.begin(), types.end(), holds));
  };
}

Operation call_host(const Node& node) {
  const Datum& function = node.get("function");
  check(dynamic_cast<const HostFunction*>(&function.opaque()), "a prim::PythonOp needs a function");
  return [function](Call& call) {
    call.give_all(static_cast<const HostFunction&>(function.opaque()).call(call.inputs()));
  };
}

const auto kNodeKinds = std::to_array<NodeKind>({
    {"prim::Constant", constant},
    {"prim::ListConstruct", plain<-1, 1, make_list>},
    {"prim::ListUnpack", plain<1, -1, unpack>},
    {"prim::TupleConstruct", plain<-1, 1, make_tuple>},
    {"prim::TupleUnpack", plain<1, -1, unpack>},
    {"prim::TupleIndex", plain<2, 1, tuple_item>},
    {"prim::DictConstruct", plain<-1, 1, make_dict>},
    {"prim::CreateObject", create_object},
    {"prim::GetAttr", get_attribute},
    {"prim::SetAttr", set_attribute, true},
    {"prim::CallFunction", call_function, true},
    {"prim::CallMethod", call_method, true},
    {"prim::fork", fork_task, true},
    {"prim::Print", plain<-1, 0, print_line>, true},
    {"prim::RaiseException", plain<-1, 0, raise_exception>, true},
    {"prim::Uninitialized", plain<0, 1, give_none>},
    {"prim::unchecked_cast", plain<1, 1, pass_on>},
    {"prim::isinstance", test_type},
    {"prim::PythonOp", call_host, true},
    {"prim::PackedLinear", prepare_fast_path},
    {"prim::PackedConvolution", prepare_fast_path},
    {"prim::Attention", prepare_fast_path},
    {"prim::IsRowMajor", prepare_is_row_major},
    {"prim::ToRowMajor", prepare_to_row_major},
    {"prim::FusionGroup", prepare_fusion_group},
    {"prim::FusedKernel", prepare_fused_kernel},
    {"prim::ConstantChunk", prepare_constant_chunk},
    {"prim::CheckFacts", prepare_check_facts, true},
    {"prim::Outline", prepare_outline},
    {"prim::GradientOf", prepare_gradient_of},
    {"prim::ConformGradient", prepare_conform_gradient},
    {"prim::AutogradAdd", prepare_autograd_add},
    {"prim::AutogradZero", plain<0, 1, give_none>},
    {"prim::AutogradAnyNonZero", prepare_any_non_zero},
    {"prim::DifferentiableGraph", prepare_differentiable_graph},
});

}  // namespace

Host& host() {
  static Host hooks{
      [](const std::string& line) { std::fwrite(line.data(), 1, line.size(), stdout); },
      plain_tensor_text,
      [](Generator& generator) {
        return std::shared_ptr<Generator>(std::shared_ptr<void>(), &generator);
      }};
  return hooks;
}

Descent::Descent() {
  check(depth < kMaxNesting, "calls, blocks or containers are nested more than {} deep",
        kMaxNesting);
  ++depth;
}

Descent::~Descent() { --depth; }

const NodeKind* find_node_kind(std::string_view kind) {
  for (const NodeKind& known : kNodeKinds) {
    if (known.kind == kind) return &known;
  }
  return nullptr;
}

}  // namespace rushlight::graph
