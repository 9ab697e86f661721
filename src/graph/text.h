// Graphs as text, in TorchScript's syntax, and as Graphviz drawings.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "graph/ir.h"

namespace rushlight::graph {

// Subgraphs follow the graph. A tensor of several elements shows as <Tensor>, which cannot be read
// back.
std::string to_text(const Graph& graph, bool with_places = false);
std::string to_text(const Node& node);
std::string to_dot(const Graph& graph);

// These raise with the line and the column. Values keep their names.
std::shared_ptr<Graph> parse_graph(std::string_view text);
Type parse_type(std::string_view text);

// The forms for archives, which lose nothing. Tensors, objects and graphs appear as @N, where N
// is what `number` gave for them; the readers ask `lookup` for each.
using Numbering = FunctionRef<int64_t(const Datum&)>;
using Lookup = FunctionRef<Datum(int64_t)>;
std::string stored_text(const Graph& graph, Numbering number);
std::string stored_text(const Datum& datum, Numbering number);
std::shared_ptr<Graph> parse_stored_graph(std::string_view text, Lookup lookup);
Datum parse_stored_datum(std::string_view text, Lookup lookup);

}  // namespace rushlight::graph
