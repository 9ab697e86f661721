// Parses a text as an operator's schema and as a graph's signature, and prints each.
#include "core/schema.h"
#include "graph/operators.h"
#include "harness.h"

namespace rushlight::fuzzing {

void fuzz(std::string_view input) {
  is_accepted([&] { Schema::parse(to_text(Schema::parse(input))); });
  is_accepted([&] { graph::Signature::parse(to_text(graph::Signature::parse(input))); });
}

}  // namespace rushlight::fuzzing
