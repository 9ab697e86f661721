// Matches a Python call to an operator's schema.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "bindings/overrides.h"
#include "core/op.h"

namespace rushlight::python {

// What matching needs of one overload, worked out when it is first called.
struct Signature {
  Signature(const OpDef& op, bool is_method);

  const OpDef* op;
  // The arguments that positional values fill, in order. A method's starts with `self`.
  SmallVector<uint8_t, 8> positional;
  // Interned, for each argument.
  std::vector<PyObject*> names;
  // The last positional argument is a list of ints that may be spread out: view(2, 3).
  bool spreads = false;
  // Takes requires_grad= and names=.
  bool constructs = false;
};

class ParsedCall {
 public:
  // Exact matches of every overload go before those that read a tensor as a number.
  enum Strictness : uint8_t { Exact, Lenient };

  bool match(const Signature& signature, const Call& call, Strictness strictness);
  // Why the last match failed.
  std::string mismatch(const Signature& signature) const;

  ArgList args;
  nb::handle out;
  nb::handle requires_grad;
  nb::handle names;

 private:
  enum class Failure : uint8_t { TooMany, UnknownKeyword, Repeated, Missing, WrongType };
  using Given = std::array<PyObject*, 32>;

  bool refuse(Failure failure, int64_t argument, nb::handle object = {});
  bool place_keywords(const Signature& signature, const Call& call, Given& given);
  bool read(const OpDef& op, const Parameter& parameter, nb::handle object, Arg& arg);
  bool read_tensor(const OpDef& op, nb::handle object, Arg& arg);
  bool read_tensors(const Parameter& parameter, nb::handle object, Arg& arg);
  bool read_ints(const Parameter& parameter, Span<PyObject*> items, int64_t repeats, Arg& arg);
  template <class T>
  bool read_numbers(Span<PyObject*> items, Arg& arg);
  std::optional<int64_t> read_int(const Parameter& parameter, nb::handle object,
                                  bool in_list) const;
  std::optional<Scalar> read_number(nb::handle object) const;
  Arg keep(const Arg& arg);

  Strictness strictness_ = Exact;
  Failure failure_ = Failure::Missing;
  int64_t failed_argument_ = 0;
  nb::handle failed_object_;

  // What the arguments point to. The first few of each kind need no heap.
  std::array<Tensor, 2> numbers_;
  size_t number_count_ = 0;
  std::array<int64_t, 24> ints_;
  int64_t int_count_ = 0;
  std::vector<Value> kept_;
};

}  // namespace rushlight::python
