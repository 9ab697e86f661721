// What the fuzzers of graphs do with one that has been read.
#pragma once

#include "graph/ir.h"

namespace rushlight::fuzzing {

// Each input gets one of these, so that more inputs are tried in the same time.
enum class Turn : uint8_t { Writing, AsWritten, Inference, Training };

Turn turn_for(std::string_view input);

// Runs the graph as it is or through one of its plans, until it makes something large or takes
// many steps. The inputs that follow `given` are made up from their types.
void exercise(const graph::Graph& graph, const graph::Data& given, Turn turn);

}  // namespace rushlight::fuzzing
