// Writes, in a format that has none. A write gives the base of a view a new value, and any view
// that is read afterwards is made again from that.
#include "export/onnx/interpreter.h"
#include "ops/table.h"

namespace rushlight::onnx {
namespace {

const SymbolPtr& base_of(const SymbolPtr& symbol) { return symbol->base ? symbol->base : symbol; }

}  // namespace

Interpreter::Scope::Scope(Interpreter& owner, bool speculates, bool runs)
    : boundary(owner.serial_ + 1),
      owner_(owner),
      outer_(std::exchange(owner.scope_, this)),
      was_speculating_(owner.is_speculating_),
      was_running_(owner.is_running_) {
  owner.is_speculating_ |= speculates;
  owner.is_running_ |= runs;
}

Interpreter::Scope::~Scope() {
  for (auto& [serial, before] : written) {
    static_cast<Content&>(*before.first) = std::move(before.second);
  }
  owner_.scope_ = outer_;
  owner_.is_speculating_ = was_speculating_;
  owner_.is_running_ = was_running_;
}

SymbolPtr Interpreter::current(const SymbolPtr& symbol) {
  if (symbol->is_reshaped && !is_running_) {
    refuse("it reads a tensor whose shape was changed in place under another name");
  }
  return contents_of(symbol);
}

SymbolPtr Interpreter::contents_of(const SymbolPtr& symbol) {
  const Symbol& base = *base_of(symbol);
  auto copy = std::make_shared<Symbol>(Content(*symbol));
  if (base.is_unknown && !is_running_) {
    copy->example = example_of(*copy);
    copy->is_unknown = true;
    copy->is_constant = copy->is_container = false;
    copy->items.clear();
    copy->wire = placeholder(*copy, "a change in place",
                             "this line reads a running statistic that has been updated, or a "
                             "tensor that may or may not share memory with a changed one, "
                             "depending on the inputs: clone() it before the change");
  } else if (symbol->version != base.version) {
    static_cast<Content&>(*copy) = *replay(*symbol, contents_of(symbol->base));
  }
  if (!copy->example.is(graph::DatumKind::Object)) {
    for (SymbolPtr& item : copy->items) item = current(item);
  }
  return copy;
}

SymbolPtr Interpreter::replay(const Symbol& view, SymbolPtr base) {
  std::vector<const Symbol*> chain;
  for (const Symbol* link = &view; link->base; link = link->view_arguments[0].get()) {
    chain.push_back(link);
  }
  for (auto link = chain.rbegin(); link != chain.rend(); ++link) {
    Symbols arguments = (*link)->view_arguments;
    arguments[0] = std::move(base);
    // The strides that let `view` succeed may be gone.
    const OpDef& op = *(*link)->view_op;
    const SymbolPtr made =
        apply(op.schema.full_name() == "view" ? *find_op("reshape") : op, std::move(arguments))[0];
    const bool is_list = made->example.is(graph::DatumKind::List);
    base = current(is_list ? item_at(made, constant((*link)->view_index)) : made);
  }
  return base;
}

void Interpreter::touch(const SymbolPtr& symbol) {
  if (scope_ && symbol->serial < scope_->boundary && !scope_->written.contains(symbol->serial)) {
    scope_->written.emplace(symbol->serial, std::pair(symbol, Content(*symbol)));
  }
  symbol->version = ++serial_;
}

void Interpreter::touch_memory(const SymbolPtr& symbol) {
  touch(symbol);
  if (!symbol->rivals || is_running_) return;
  std::erase_if(*symbol->rivals, [](const auto& rival) { return rival.expired(); });
  for (const std::weak_ptr<Symbol>& weak : *symbol->rivals) {
    const SymbolPtr rival = weak.lock();
    // Changing a list leaves its items as they are.
    if (!rival || rival == symbol || rival->is_unknown ||
        (rival->example.is_tensor() && !symbol->example.is_tensor())) {
      continue;
    }
    touch(rival);
    rival->is_unknown = true;
  }
}

void Interpreter::assign(const SymbolPtr& symbol, const Content& content) {
  touch(symbol);
  const int64_t version = symbol->version;
  static_cast<Content&>(*symbol) = content;
  symbol->version = version;
}

void Interpreter::write(const SymbolPtr& target, const SymbolPtr& value) {
  const SymbolPtr& base = base_of(target);
  Content content = *current(value);
  if (target->base) {
    // The same views of a tensor of positions tell where each element goes.
    const SymbolPtr old = contents_of(base);
    const auto flat = [&](const SymbolPtr& tensor) {
      return apply("reshape", {tensor, constant(graph::Datum::ints(-1))});
    };
    const SymbolPtr line = flat(old);
    const SymbolPtr positions = apply("reshape_as", {apply("arange", {size_of(*line, 0)}), old});
    const SymbolPtr changed =
        apply("scatter.src", {line, constant(0), flat(replay(*target, positions)), flat(value)});
    content = *current(apply("reshape_as", {changed, old}));
    content.varies = old->varies;
    content.probes = old->probes;
  }
  // Whether a later reshape gives a view depends on the strides.
  const Tensor& before = base->example.tensor();
  const Tensor after = content.example.tensor();
  content.example = after.sizes() == before.sizes() ? copy_(empty_like(before), after) : after;
  content.has_loose_strides = base->has_loose_strides;
  touch_memory(base);
  assign(base, content);
}

void Interpreter::make_rivals(const SymbolPtr& a, const SymbolPtr& b) {
  for (const SymbolPtr& symbol : {base_of(a), base_of(b)}) {
    if (!symbol->rivals) {
      symbol->rivals = std::make_shared<std::vector<std::weak_ptr<Symbol>>>(1, symbol);
    }
  }
  auto larger = base_of(a)->rivals;
  auto smaller = base_of(b)->rivals;
  if (larger == smaller) return;
  if (larger->size() < smaller->size()) std::swap(larger, smaller);
  for (const std::weak_ptr<Symbol>& weak : *smaller) {
    if (const SymbolPtr rival = weak.lock()) {
      rival->rivals = larger;
      larger->push_back(weak);
    }
  }
}

}  // namespace rushlight::onnx
