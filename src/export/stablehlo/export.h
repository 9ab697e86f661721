// Turns graphs and traced functions into StableHLO programs of fixed shapes.
#pragma once

#include <string>
#include <vector>

#include "export/stablehlo/program.h"
#include "graph/ir.h"

namespace rushlight {
struct OpDef;
class Arg;
}  // namespace rushlight

namespace rushlight::stablehlo {

// The arguments' tensors need no data.
bool can_lower(const OpDef& op, Span<Arg> args);
// Whether that argument's number may be an input of the program.
bool takes_at_run_time(const OpDef& op, int argument);

// What the native kernel would raise for bad data, such as an index that is out of range.
struct Fault {
  ErrorKind kind;
  std::string message;
};

struct Lowered {
  Program program;
  // If there are any, the program has one more result: the index of the first that occurs, or -1.
  std::vector<Fault> faults;
};

// For a node that is no operator, given its tensors.
using OtherNodes = FunctionRef<Arrays(Builder&, const graph::Node&, const Arrays&)>;

// Takes a straight-line graph with TensorFacts, in which no two values share memory. The program's
// inputs are the graph's tensors, and then those that pack_numbers gives.
Lowered lower_graph(const graph::Graph& graph, bool full_precision, OtherNodes lower_other);
// The numbers and generators' seeds among a graph's inputs, in at most two vectors.
std::vector<Tensor> pack_numbers(const graph::Data& inputs);

// Runs the function once, on the inputs, and records it. Views and changes in place are allowed.
// Other tensors that it reads become constants. If it draws random numbers, the program has one
// more input, an int64 seed.
Program trace_program(Tensors inputs, FunctionRef<std::vector<Tensor>()> function,
                      bool full_precision);

}  // namespace rushlight::stablehlo
