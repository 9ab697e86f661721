// Parses a graph's text, prints and parses it again or runs it.
#include "graph/text.h"
#include "graphs.h"
#include "harness.h"

namespace rushlight::fuzzing {

void fuzz(std::string_view input) {
  std::shared_ptr<graph::Graph> parsed;
  if (!is_accepted([&] { parsed = graph::parse_graph(input); })) return;
  if (const Turn turn = turn_for(input); turn != Turn::Writing) return exercise(*parsed, {}, turn);
  is_accepted([&] { graph::parse_graph(to_text(*parsed, true)); });
  is_accepted([&] { to_dot(*parsed); });
}

}  // namespace rushlight::fuzzing
