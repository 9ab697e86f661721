// What the exporter knows of each value of the graph that it lowers.
//
// The exporter runs the graph on the example inputs, which gives every dtype and rank. It also runs
// it on the meta device at other sizes of the dynamic axes: the probes. A size is written into the
// model only if it cannot vary, or with a check at run time if no probe shows that it does.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "core/op.h"
#include "export/onnx/wire.h"

namespace rushlight::onnx {

inline constexpr int kProbes = 4;

// What a tensor's sizes, or a number's value, may depend on.
enum class Varies : uint8_t { Never, WithSizes, WithData };

struct Symbol;
using SymbolPtr = std::shared_ptr<Symbol>;
using Symbols = std::vector<SymbolPtr>;

// A value at one moment.
struct Content {
  // Of a container, only the kind counts.
  graph::Datum example;
  // None for a probe that was not run, or that says no more than the example.
  std::array<graph::Datum, kProbes> probes;
  Varies varies = Varies::Never;
  // The example is the value, whatever the inputs.
  bool is_constant = false;
  // A list, tuple, dict or object whose length is known. Any other list is an ONNX sequence.
  bool is_container = false;
  // From prim::Uninitialized: no run ever reads it.
  bool is_unset = false;
  // It has changed, or may have, in a way that the exporter does not follow.
  bool is_unknown = false;
  // Its order in memory, which decides whether a reshape copies, depends on the path taken.
  bool has_loose_strides = false;
  // Null for a container, and for a constant that is written out where it is used.
  Wire wire;
  Symbols items;
  graph::Data keys;
  // Differs after each write.
  int64_t version = 0;
};

// A value with an identity, as a Python object has: a write changes its content.
struct Symbol : Content {
  Symbol() = default;
  explicit Symbol(Content content) : Content(std::move(content)) {}

  // For a view: the call that made it, with the viewed tensor first, and its place in the results.
  const OpDef* view_op = nullptr;
  Symbols view_arguments;
  size_t view_index = 0;
  // The tensor at the start of the chain of views. `version` is the one of it that this shows.
  SymbolPtr base;

  // Its sizes were changed in place. A view stands for it since, and it lives on as a base only.
  bool is_reshaped = false;

  // Symbols with a lower number than a block's first were made outside it.
  int64_t serial = 0;
  // For a snapshot taken at the end of a block, the outer symbol that it still is.
  SymbolPtr origin;
  // For a snapshot, the symbols whose memory it may be.
  Symbols sources;
  // Symbols that may or may not share memory, depending on the run. A write to one leaves the
  // contents of the others unknown.
  std::shared_ptr<std::vector<std::weak_ptr<Symbol>>> rivals;
};

// These see through containers.
graph::Datum example_of(const Content& content);
bool is_all_constant(const Content& content);
Varies variation_of(const Content& content);
// With meta tensors, except for constants that may decide a result's sizes. A negative probe is the
// example.
graph::Datum probe_of(const Content& content, int probe);
graph::Datum on_meta(const graph::Datum& datum);

void check_representable(const Content& content);
// A number becomes a tensor of rank 0, and a container of tensors a sequence.
Wire wire_of(const Content& content, const Builder& builder);
// An int, or a container of them, as an int64 vector.
Wire vector_of(const Content& content, const Builder& builder);
// The type of its wire, with only those sizes that are certain.
graph::Type wire_type(const Content& content);

// Raises NotImplementedError, which says that the node at hand cannot be exported.
template <class... Values>
[[noreturn]] void refuse(std::string_view pattern, const Values&... values) {
  fail<ErrorKind::NotImplemented>(pattern, values...);
}

}  // namespace rushlight::onnx
