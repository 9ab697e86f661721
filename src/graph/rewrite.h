// Rewrites as data: a pattern and a replacement, both as graph text, and a guard.
//
//   Rewriter({{.pattern = R"(graph(%x):
//                              %y = aten::relu(%x)
//                              %z = aten::relu(%y)
//                              return (%z))",
//              .replacement = R"(graph(%x):
//                                  %z = aten::relu(%x)
//                                  return (%z))"}}).run(graph);
//
// A pattern's inputs stand for any values of their types; one without a type, or of type Tensor,
// for any value at all. Its nodes match by kind, inputs and the attributes that they state, and its
// constants match equal ones. Its last node is the root, and all others must lead to it. The
// replacement takes the same inputs, gives as many outputs, and goes where the root was.
//
// A match is left alone if its inner values have other users, if its nodes lie in several blocks,
// or if running them all at the root could be told from running them where they are.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/alias.h"

namespace rushlight::graph {

struct Match {
  // By the pattern's name for it, without the %. These raise for a name that it lacks.
  Value* value(std::string_view name) const;
  Node* node(std::string_view name) const { return value(name)->node(); }
  // Null unless it is a constant.
  const Datum* constant(std::string_view name) const { return value(name)->constant(); }

  Node* root = nullptr;
  const AliasAnalysis* aliases = nullptr;
  // Each value of the pattern, and the graph's value that it stands for.
  std::vector<std::pair<const Value*, Value*>> values;
};

struct Rewrite {
  std::string pattern;
  std::string replacement;
  // If set, a match must pass it.
  std::function<bool(const Match&)> guard = nullptr;
  // In place of a text: inserts the replacement, and returns a value for each of the outputs.
  std::function<std::vector<Value*>(Graph&, const Match&)> build = nullptr;
};

// Immutable, so make it once and keep it. Raises for a malformed rewrite.
class Rewriter {
 public:
  explicit Rewriter(const std::vector<Rewrite>& rewrites);
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;
  ~Rewriter();

  // One sweep from first node to last, blocks included; at each node the first rewrite that fits
  // wins. What a replacement makes can be inner nodes of a later match, but not its root. Returns
  // the number of matches replaced. Constants that fall out of use stay, for eliminate_dead_code.
  int64_t run(Graph& graph) const;

 private:
  struct Rules;
  std::unique_ptr<const Rules> rules_;
};

}  // namespace rushlight::graph
