// Turns pending terms into a graph, and into the key under which its executable is cached.
#pragma once

#include <memory>
#include <vector>

#include "lazy/term.h"

namespace rushlight::lazy {

using Terms = Span<Ref<Term>>;

// One input of a graph: a tensor that an earlier job gives, or a value that is at hand.
struct Input {
  Ref<Slot> slot;
  graph::Datum value;
};

struct Description {
  // Equal for terms that give equal graphs.
  std::vector<int64_t> key;
  std::vector<Input> inputs;
};

// Both take what pending_terms has just returned.
Description describe(Terms terms, Span<Output*> outputs, bool fixed_shapes);

enum class Dialect : uint8_t {
  // With the operators of lazy/native.h, and no sizes.
  Native,
  // As lazy/backend.h promises to a back end with fixed shapes.
  Portable,
  // The same with every number as a constant.
  Shown,
};

std::shared_ptr<graph::Graph> to_graph(Terms terms, Span<Output*> outputs, Dialect dialect);

}  // namespace rushlight::lazy
