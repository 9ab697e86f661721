// The family of pointwise operators. It supplies broadcasting, promotion, strides, threads and
// dtype conversion, so that a member is only its loops and its gradient:
//
//   const Op sigmoid_op =
//       pointwise("sigmoid(Tensor self) -> Tensor")
//           .promotes_to_float()
//           .simd<kernels::sigmoid>()
//           .loops<double, Complex128>([](auto x) { return 1.0 / (1.0 + std::exp(-x)); })
//           .gradient("self", "grad, result", sigmoid_backward)
//           .with_in_place();
//
// Every argument, be it a Tensor, a Scalar, a float, an int or a bool, is an operand of the loops,
// in the schema's order. A dtype with no loop of its own converts, a tile at a time, to one that
// has: halves to float, float to double, complex64 to complex128, integers and bool to int64. A
// loop that returns bool gives a bool tensor, and a complex loop that returns a real a real one.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "ops/define.h"

namespace rushlight {

inline constexpr int kMaxOperands = 7;

// Runs over `count` packed elements. The output may be one of the inputs.
struct Loop {
  void (*run)(void* out, const void* const* in, int64_t count) = nullptr;
  DType out = DType::Bool;
};

struct PointwiseRule {
  std::array<Loop, kDTypeCount> loops;
  // Bit i is set if argument i has a say in the common dtype.
  uint32_t promoted = 0;
  bool promotes_to_float = false;
  bool returns_contiguous = false;
  int64_t cost = 1;
  void (*check)(DType common, Args args) = nullptr;
};

// Its own methods go before those of Op.
class PointwiseOp : public Op {
 public:
  using Op::Op;

  // A loop from kernels/, of the form void(Out* out, const In* const* in, int64_t count).
  template <auto kLoop>
  PointwiseOp simd() const {
    return add_simd<kLoop>(kLoop);
  }
  // Loops over a function of one element from each operand, one for each of the types.
  template <class... Types, class Element>
  PointwiseOp loops(Element /*element*/) const {
    (add_scalar<Types, Element>(std::index_sequence<0>()), ...);
    return *this;
  }

  // Integers and bool give the default dtype.
  PointwiseOp promotes_to_float() const;
  // By default the tensors decide the common dtype, and the other arguments are converted to it.
  PointwiseOp promotes(std::string_view arguments) const;
  // Others keep their inputs' order in memory.
  PointwiseOp returns_contiguous() const;
  // The work per element, in additions, which decides when threads pay.
  PointwiseOp costs(int64_t steps) const;
  // Runs first, and raises for what the operator refuses.
  PointwiseOp checks(void (*check)(DType common, Args args)) const;

 private:
  PointwiseOp add_loop(DType in, Loop loop, int64_t arity) const;

  template <auto kLoop, class Out, class In>
  PointwiseOp add_simd(void (* /*loop*/)(Out*, const In* const*, int64_t)) const {
    const auto run = [](void* out, const void* const* in, int64_t count) {
      kLoop(static_cast<Out*>(out), reinterpret_cast<const In* const*>(in), count);
    };
    return add_loop(dtype_of<In>(), {run, dtype_of<Out>()}, std::ssize(def_->schema.arguments));
  }

  template <class T, size_t>
  using Each = T;

  // Adds operands until the function accepts that many.
  template <class T, class Element, size_t... kIndex>
  void add_scalar(std::index_sequence<kIndex...> /*operands*/) const {
    if constexpr (!std::is_invocable_v<Element, Each<T, kIndex>...>) {
      static_assert(sizeof...(kIndex) < kMaxOperands, "the function does not accept this type");
      add_scalar<T, Element>(std::make_index_sequence<sizeof...(kIndex) + 1>());
    } else {
      using Returned = std::invoke_result_t<Element, Each<T, kIndex>...>;
      constexpr bool kIsReal = kIsComplex<T> && std::is_floating_point_v<Returned>;
      using Out = std::conditional_t<std::is_same_v<Returned, bool> || kIsReal, Returned, T>;
      const auto run = [](void* out, const void* const* in, int64_t count) {
        const std::array inputs{static_cast<const T*>(in[kIndex])...};
        for (int64_t i = 0; i < count; ++i) {
          static_cast<Out*>(out)[i] = static_cast<Out>(Element()(inputs[kIndex][i]...));
        }
      };
      add_loop(dtype_of<T>(), {run, dtype_of<Out>()}, sizeof...(kIndex));
    }
  }
};

PointwiseOp pointwise(std::string_view schema);

// The kernel of every member and of its in-place and out= forms, which write to `out`.
Tensor run_pointwise(const OpDef& op, Args args, const Tensor& out, Form form);

}  // namespace rushlight
