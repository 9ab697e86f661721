// The back end that runs graphs on this machine's cores, through the fuser and the executor.
#pragma once

#include "graph/operators.h"
#include "lazy/backend.h"

namespace rushlight::lazy {

// It compiles for the device -1 too, which stands for CPU tensors.
Backend& native_backend();

// What a native device has for a value that could not be computed. Its executables take these and
// give them, so that an error spoils only the values that depend on it. The first error of a run
// that no input explains comes as one more result.
struct Failure final : RefCounted {
  // NOLINTNEXTLINE(bugprone-throw-keyword-missing): it is kept, to be thrown at the next wait
  explicit Failure(Error error) : error(std::move(error)) {}

  // Null for any other buffer.
  static const Failure* in(const Buffer& buffer) {
    return buffer.is(graph::DatumKind::Opaque) ? dynamic_cast<Failure*>(&buffer.opaque()) : nullptr;
  }

  Error error;
};

// What its graphs hold besides aten operators: one for each kind of term in lazy/term.h, and
// `writable`, which gives a tensor that an operator may change. Those that change a tensor do so
// in place if nothing else can see it.
struct NativeOperators {
  graph::Operator window;
  graph::Operator put;
  graph::Operator computation;
  graph::Operator writable;
};
const NativeOperators& native_operators();

// Whether the two address the same places in the same order, if their memory starts together.
bool is_laid_out_as(const Tensor& tensor, const Tensor& layout);

// On the CPU. A copy that lies in memory as the stand-in `layout` does.
Tensor copy_as(const Tensor& values, const Tensor& layout);
// What a Window term gives. It shares the base's memory if it can.
Tensor window_of(const Tensor& base, const Tensor& layout, const Tensor& view);

}  // namespace rushlight::lazy
