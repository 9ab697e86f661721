// From a graph's text to the graph.
#include <unordered_map>

#include "graph/limits.h"
#include "graph/scanner.h"
#include "graph/text.h"
#include "ops/ops.h"

namespace rushlight::graph {
namespace {

// They are found by a search from the first.
constexpr size_t kMostAttributes = 256;

// The text writes a bool as 0 or 1 and a device as a string, and leaves the rest to the type.
Datum as_constant_of(const Datum& written, const Type& type) {
  if (type.is(TypeKind::Optional) && !written.is_none())
    return as_constant_of(written, type.part());
  if (type.is(TypeKind::Bool) && written.is(DatumKind::Int)) return written.boolean();
  if (type.is(TypeKind::Float) && written.is(DatumKind::Int)) return written.real();
  if (type.is(TypeKind::Device) && written.is(DatumKind::String)) return written.device();
  if (type.is(TypeKind::List) && written.is(DatumKind::List)) {
    for (Datum& item : written.items()) item = as_constant_of(item, type.part());
  }
  return written;
}

class Parser {
 public:
  Parser(std::string_view text, const Lookup* lookup)
      : scanner_(text, lookup), is_stored_(lookup) {}

  std::shared_ptr<Graph> parse() {
    std::shared_ptr<Graph> top = graph();
    // In an archive, subgraphs are entries of their own.
    while (!is_stored_ && scanner_.accept_word("with")) {
      const auto found = awaiting_subgraph_.find(scanner_.qualified_name());
      if (found == awaiting_subgraph_.end()) scanner_.fail_here("no node has this subgraph");
      Node* node = found->second;
      awaiting_subgraph_.erase(found);
      scanner_.expect("=");
      node->set(node->is("prim::CallFunction") ? "callee" : "Subgraph", graph());
    }
    scanner_.expect_end();
    // An archive measures all its graphs together.
    if (!is_stored_) SizeLimit().enforce(*top);
    return top;
  }

 private:
  struct Declared {
    std::string name;
    std::optional<Type> type;
  };

  Declared declaration() {
    scanner_.expect("%");
    Declared declared{scanner_.name(), {}};
    if (scanner_.accept(":")) declared.type = scanner_.type();
    return declared;
  }

  void define(Node& node, const Declared& declared, const Type& otherwise = TypeKind::Tensor) {
    Value* value = node.add_output(declared.type.value_or(otherwise));
    value->name = declared.name;
    values_[declared.name] = value;
  }

  void inputs_of(Node& node) {
    scanner_.expect("(");
    scanner_.list_until(")", [&] {
      scanner_.expect("%");
      const std::string name = scanner_.name();
      const auto found = values_.find(name);
      if (found == values_.end()) scanner_.fail_here(format_text("%{} is not defined here", name));
      node.add_input(found->second);
    });
  }

  std::shared_ptr<Graph> graph() {
    auto parsed = std::make_shared<Graph>();
    values_.clear();
    scanner_.expect("graph");
    block(parsed->block(), "return");
    try {
      lint(*parsed);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::OutOfMemory) throw;
      scanner_.fail_here(error.what());
    }
    return parsed;
  }

  void block(Block& parsed, std::string_view ending) {
    const Scanner::Level level(scanner_);
    scanner_.expect("(");
    scanner_.list_until(")", [&] { define(*parsed.param_node(), declaration()); });
    scanner_.expect(":");
    while (scanner_.sees("%") || scanner_.sees("=")) node(parsed);
    scanner_.expect(ending);
    inputs_of(*parsed.return_node());
  }

  Node* create(Block& into) {
    const std::string written = scanner_.qualified_name();
    if (written.find("::") == std::string::npos)
      scanner_.fail_here("expected a kind such as aten::add");
    const size_t stem = written.find_last_not_of("0123456789");
    const bool has_subgraph =
        written.starts_with("prim::") && written[stem] == '_' && stem + 1 < written.size();
    Node* node =
        into.return_node()->graph().create(has_subgraph ? written.substr(0, stem) : written);
    if (node->is("prim::Param") || node->is("prim::Return")) {
      scanner_.fail_here(format_text("{} stands only for the ends of a block", node->kind()));
    }
    if (has_subgraph) awaiting_subgraph_[written] = node;
    return node->move_before(into.return_node());
  }

  void node(Block& into) {
    std::vector<Declared> outputs;
    scanner_.list_until("=", [&] { outputs.push_back(declaration()); });
    Node& parsed = *create(into);
    if (scanner_.accept("[")) {
      scanner_.list_until("]", [&] {
        const std::string name = scanner_.name();
        scanner_.expect("=");
        parsed.set(name, scanner_.literal());
        if (parsed.attributes().size() > kMostAttributes) {
          scanner_.fail_here(format_text("a node has at most {} attributes", kMostAttributes));
        }
      });
    }
    inputs_of(parsed);
    while (scanner_.accept(",")) origin_of(parsed);
    while (scanner_.accept("block")) {
      scanner_.integer();
      block(*parsed.add_block(), "->");
    }
    if (parsed.is("prim::Constant") && outputs.size() == 1) return constant(parsed, outputs[0]);
    for (const Declared& output : outputs) define(parsed, output);
  }

  void constant(Node& node, const Declared& output) {
    const Datum* written = node.find("value");
    define(node, output, written ? type_of(*written) : TypeKind::None);
    if (!written) return;
    const Type& type = node.output()->type;
    Datum value = as_constant_of(*written, type);
    if (!is_instance(value, type))
      scanner_.fail_here(format_text("the constant above is no {}", type));
    if (value.is_tensor() && !is_stored_ && type.facts().dtype) {
      value = to(value.tensor(), *type.facts().dtype);
    }
    node.set("value", std::move(value));
  }

  void origin_of(Node& node) {
    if (scanner_.accept("place:")) {
      const Data parts = scanner_.literal().items();
      if (parts.size() != 3) scanner_.fail_here("expected a file, a line and its text");
      node.place = std::make_shared<const Place>(
          Place{parts[0].text(), static_cast<int>(parts[1].integer()), parts[2].text()});
      return;
    }
    scanner_.expect("scope:");
    if (!scanner_.sees("\"")) return scanner_.skip_line();
    node.scope = scanner_.literal().text();
  }

  Scanner scanner_;
  bool is_stored_;
  std::unordered_map<std::string, Value*> values_;
  std::unordered_map<std::string, Node*> awaiting_subgraph_;
};

}  // namespace

std::shared_ptr<Graph> parse_graph(std::string_view text) { return Parser(text, nullptr).parse(); }

std::shared_ptr<Graph> parse_stored_graph(std::string_view text, Lookup lookup) {
  return Parser(text, &lookup).parse();
}

Type parse_type(std::string_view text) {
  Scanner scanner(text);
  Type type = scanner.type();
  scanner.expect_end();
  return type;
}

Datum parse_stored_datum(std::string_view text, Lookup lookup) {
  Scanner scanner(text, &lookup);
  Datum datum = scanner.literal();
  scanner.expect_end();
  return datum;
}

}  // namespace rushlight::graph
