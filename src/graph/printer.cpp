// From a graph to its text, and to a drawing.
#include <bit>
#include <cmath>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "graph/containers.h"
#include "graph/node_kinds.h"
#include "graph/scanner.h"
#include "graph/text.h"

namespace rushlight::graph {
namespace {

std::string string_text(std::string_view text) {
  std::string shown = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (c == '"' || c == '\\' || c == '\n') {
      shown += {'\\', c == '\n' ? 'n' : c};
    } else if (byte < ' ') {
      shown += format_text("\\0{}{}", byte / 8, byte % 8);
    } else {
      shown += c;
    }
  }
  return shown + '"';
}

std::string real_text(double value) {
  const auto bits = std::bit_cast<int64_t>(value);
  if (std::isnan(value) &&
      bits != std::bit_cast<int64_t>(std::numeric_limits<double>::quiet_NaN())) {
    return format_text("nan<{}>", bits);
  }
  std::string text = repr_of(value);
  if (text.ends_with(".0")) text.pop_back();
  return text;
}

std::string literal_text(const Datum& datum, const Numbering* number) {
  const Descent descent;
  std::string items;
  const auto add = [&](const std::string& item) { items += (items.empty() ? "" : ", ") + item; };
  switch (datum.kind()) {
    case DatumKind::None:
    case DatumKind::Bool:
    case DatumKind::Int:
      return repr_of(datum);
    case DatumKind::Float:
      return real_text(datum.real());
    case DatumKind::Complex: {
      const auto value = datum.scalar().to<Complex128>();
      return format_text("complex({}, {})", real_text(value.real()), real_text(value.imag()));
    }
    case DatumKind::String:
      return string_text(datum.text());
    case DatumKind::Device:
      return format_text("device(\"{}\")", datum.device());
    case DatumKind::List:
    case DatumKind::Tuple:
      for (const Datum& item : datum.items()) add(literal_text(item, number));
      return datum.is(DatumKind::List) ? "[" + items + "]" : "(" + items + ")";
    case DatumKind::Dict:
      for (const Dict::Entry& entry : datum.dict().entries()) {
        add(literal_text(entry.first, number) + ": " + literal_text(entry.second, number));
      }
      return "{" + items + "}";
    default:
      break;
  }
  if (number) return format_text("@{}", (*number)(datum));
  if (!datum.is_tensor()) return datum.is(DatumKind::Graph) ? "<Graph>" : "<Object>";
  const Tensor& tensor = datum.tensor();
  if (tensor.dim() > 0 || (tensor.layers() & ~bit(Layer::Autograd)) != 0) return "<Tensor>";
  return "{" + literal_text(Scalar::load(tensor.bytes(), tensor.dtype()), nullptr) + "}";
}

// Gives each value of a graph a name of its own, its hint where that is free.
class Names {
 public:
  explicit Names(const Graph& graph) : names_(graph.value_count()) {
    std::vector<const Value*> values(graph.inputs().begin(), graph.inputs().end());
    for (const Node* node : graph.block().all_nodes()) {
      values.insert(values.end(), node->outputs().begin(), node->outputs().end());
      for (const Block* block : node->blocks()) {
        values.insert(values.end(), block->inputs().begin(), block->inputs().end());
      }
    }
    std::unordered_set<std::string> taken;
    for (const Value* value : values) {
      if (!value->name.empty() && taken.insert(as_name(value->name)).second) {
        names_[value->id()] = as_name(value->name);
      }
    }
    std::unordered_map<std::string, int> suffixes;
    for (const Value* value : values) {
      std::string& name = names_[value->id()];
      if (!name.empty()) continue;
      const std::string stem =
          value->name.empty() ? std::to_string(value->id()) : as_name(value->name);
      for (name = stem; !taken.insert(name).second;)
        name = format_text("{}.{}", stem, ++suffixes[stem]);
    }
  }

  std::string operator()(const Value* value) const {
    const std::string& name = names_[value->id()];
    return "%" + (name.empty() ? std::to_string(value->id()) : name);
  }

 private:
  std::vector<std::string> names_;
};

class Printer {
 public:
  Printer(const Numbering* number, bool with_places) : number_(number), with_places_(with_places) {}

  std::string whole(const Graph& top) {
    graph(top);
    // Printing one subgraph may add more.
    for (size_t i = 0; i < subgraphs_.size(); ++i) {  // NOLINT(modernize-loop-convert)
      text_ += format_text("with {}_{} = ", subgraphs_[i].first, i);
      graph(*subgraphs_[i].second);
    }
    return std::move(text_);
  }

  std::string alone(const Node& only) {
    names_.emplace(only.graph());
    node(only, "");
    return std::move(text_);
  }

  std::string head(const Node& node) {
    std::string kind = node.kind();
    std::string attributes;
    for (const auto& [name, value] : node.attributes()) {
      if (name == "callee" && node.is("prim::CallMethod")) continue;
      if (!number_ && value.is(DatumKind::Graph) && (name == "Subgraph" || name == "callee")) {
        kind += format_text("_{}", subgraphs_.size());
        subgraphs_.emplace_back(node.kind(), value.graph().get());
        continue;
      }
      attributes += format_text("{}{}={}", attributes.empty() ? "" : ", ", as_name(name),
                                literal_text(as_written(node, value), number_));
    }
    return attributes.empty() ? kind : format_text("{}[{}]", kind, attributes);
  }

 private:
  static Datum as_written(const Node& node, const Datum& value) {
    if (!node.is("prim::Constant") || node.outputs().empty()) return value;
    const Type& type = node.output()->type;
    if (type.is(TypeKind::Bool) && value.is(DatumKind::Bool)) return value.integer();
    return type.is(TypeKind::Device) && value.is(DatumKind::Device) ? to_text(value) : value;
  }

  std::string uses(const std::vector<Value*>& values) const {
    std::string text;
    for (const Value* value : values) text += (text.empty() ? "" : ", ") + (*names_)(value);
    return "(" + text + ")";
  }

  std::string declarations(const std::vector<Value*>& values, const char* separator = ", ") const {
    std::string text;
    for (const Value* value : values) {
      text += (text.empty() ? "" : separator) + (*names_)(value) + " : " + to_text(value->type);
    }
    return text;
  }

  void graph(const Graph& printed) {
    names_.emplace(printed);
    text_ += "graph(" + declarations(printed.inputs(), ",\n      ") + "):\n";
    for (const Node* each : printed.block().nodes()) node(*each, "  ");
    text_ += "  return " + uses(printed.outputs()) + "\n";
  }

  void origin(const Node& node) {
    const Place* place = node.place.get();
    if ((number_ || with_places_) && !node.scope.empty())
      text_ += ", scope: " + string_text(node.scope);
    if (place && number_) {
      text_ += ", place: " +
               literal_text(Datum::tuple({place->file, place->line, place->text}), nullptr);
    } else if (place && with_places_) {
      const std::string file = string_text(place->file);
      text_ += format_text(" # {}:{}", file.substr(1, file.size() - 2), place->line);
    }
  }

  void node(const Node& printed, const std::string& indent) {
    text_ +=
        indent + declarations(printed.outputs()) + " = " + head(printed) + uses(printed.inputs());
    origin(printed);
    text_ += '\n';
    int index = 0;
    for (const Block* block : printed.blocks()) {
      text_ += format_text("{}  block{}({}):\n", indent, index++, declarations(block->inputs()));
      for (const Node* inner : block->nodes()) node(*inner, indent + "    ");
      text_ += indent + "    -> " + uses(block->outputs()) + "\n";
    }
  }

  const Numbering* number_;
  bool with_places_;
  std::optional<Names> names_;
  std::vector<std::pair<std::string, const Graph*>> subgraphs_;
  std::string text_;
};

// Constants appear in the labels of their users, which keeps a drawing readable.
class Drawing {
 public:
  explicit Drawing(const Graph& graph) : names_(graph) {
    text = "digraph G {\n  node [shape=box, style=rounded, fontname=monospace];\n";
    block(graph.block());
    text += edges_ + "}\n";
  }

  std::string text;

 private:
  int64_t id_of(const Node* node) { return ids_.try_emplace(node, ids_.size()).first->second; }

  void node(const Node& drawn) {
    std::string label = Printer(nullptr, false).head(drawn);
    for (const Value* input : drawn.inputs()) {
      if (const Datum* constant = input->constant()) {
        label += "\n" + literal_text(*constant, nullptr);
      } else {
        edges_ +=
            format_text("  n{} -> n{} [label={}];\n", id_of(input->node()), id_of(&drawn),
                        string_text(names_(input) + " : " + to_text(input->type.without_facts())));
      }
    }
    text += format_text("  n{} [label={}];\n", id_of(&drawn), string_text(label));
    int index = 0;
    for (const Block* inner : drawn.blocks()) {
      text += format_text("  subgraph cluster_{} ", id_of(inner->param_node())) + "{\n";
      text += format_text("  label=\"block{}\";\n", index++);
      block(*inner);
      text += "  }\n";
      edges_ +=
          format_text("  n{} -> n{} [style=dashed];\n", id_of(inner->return_node()), id_of(&drawn));
    }
  }

  void block(const Block& drawn) {
    if (!drawn.inputs().empty()) node(*drawn.param_node());
    for (const Node* each : drawn.nodes()) {
      if (!each->is("prim::Constant")) node(*each);
    }
    node(*drawn.return_node());
  }

  Names names_;
  std::unordered_map<const Node*, int64_t> ids_;
  std::string edges_;
};

}  // namespace

std::string to_text(const Graph& graph, bool with_places) {
  return Printer(nullptr, with_places).whole(graph);
}

std::string to_text(const Node& node) { return Printer(nullptr, true).alone(node); }
std::string to_dot(const Graph& graph) { return Drawing(graph).text; }

std::string to_text(const Place& place) {
  const std::string where = format_text("  File \"{}\", line {}", place.file, place.line);
  return place.text.empty() ? where : format_text("{}\n    {}", where, place.text);
}

std::string stored_text(const Graph& graph, Numbering number) {
  return Printer(&number, false).whole(graph);
}

std::string stored_text(const Datum& datum, Numbering number) {
  return literal_text(datum, &number);
}

}  // namespace rushlight::graph
