// Turns a typed C++ function into one that takes Args, for kernels, composites and gradients.
#pragma once

#include <array>
#include <optional>
#include <type_traits>
#include <utility>

#include "core/arg.h"

namespace rushlight {

struct ParamType {
  ArgType type = ArgType::None;
  bool optional = false;
};

// Tells a gradient formula which of its targets want a gradient.
struct Needed {
  int64_t bits = 0;
  bool operator[](int target) const { return (bits >> target & 1) != 0; }
};

// How a parameter of type T is read from the arguments, and which types it expects there.
template <class T>
struct Unbox {
  static_assert(kArgTypeOf<T> != ArgType::None, "this type cannot be an operator's parameter");
  static constexpr std::array<ParamType, 1> kTypes{{{kArgTypeOf<T>, false}}};
  static const T& from(const Arg* arg) { return arg->as<T>(); }
};

template <>
struct Unbox<Tensor> {
  static constexpr std::array<ParamType, 1> kTypes{{{ArgType::Tensor, true}}};
  static const Tensor& from(const Arg* arg) { return arg->tensor(); }
};

template <>
struct Unbox<Generator*> {
  static constexpr std::array<ParamType, 1> kTypes{{{ArgType::Generator, true}}};
  static Generator* from(const Arg* arg) {
    return arg->is_none() ? nullptr : arg->as<Generator*>();
  }
};

template <class T>
struct Unbox<std::optional<T>> {
  static constexpr std::array<ParamType, 1> kTypes{{{kArgTypeOf<T>, true}}};
  static std::optional<T> from(const Arg* arg) {
    return arg->is_none() ? std::nullopt : std::optional(arg->as<T>());
  }
};

template <class T>
struct Unbox<OptionalSpan<T>> {
  static constexpr std::array<ParamType, 1> kTypes{{{kArgTypeOf<Span<T>>, true}}};
  static OptionalSpan<T> from(const Arg* arg) {
    return arg->is_none() ? OptionalSpan<T>() : OptionalSpan<T>(arg->as<Span<T>>());
  }
};

template <>
struct Unbox<Needed> : Unbox<int64_t> {
  static Needed from(const Arg* arg) { return {arg->as<int64_t>()}; }
};

template <>
struct Unbox<Options> {
  static constexpr std::array<ParamType, 4> kTypes{{{ArgType::DType, true},
                                                    {ArgType::Layout, true},
                                                    {ArgType::Device, true},
                                                    {ArgType::Bool, true}}};
  static Options from(const Arg* args) {
    Options options;
    options.dtype = Unbox<std::optional<DType>>::from(args);
    options.layout = Unbox<std::optional<Layout>>::from(args + 1);
    options.device = Unbox<std::optional<Device>>::from(args + 2);
    options.pin_memory = Unbox<std::optional<bool>>::from(args + 3);
    return options;
  }
};

class Function {
 public:
  using Invoke = Result (*)(const void* target, Args args);

  Function() = default;
  // A function that reads the arguments itself. `target` is passed back to it.
  Function(Invoke invoke, const void* target) : invoke_(invoke), target_(target) {}
  // One adapter is compiled for each signature, not for each function.
  template <class R, class... Params>
  Function(R (*function)(Params...))
      : invoke_(&Adapter<R, Params...>::invoke),
        target_(reinterpret_cast<const void*>(function)),
        params_(Adapter<R, Params...>::kTypes) {}
  template <class Lambda>
  requires std::is_empty_v<Lambda> Function(Lambda lambda) : Function(+lambda) {}

  explicit operator bool() const { return invoke_ != nullptr; }
  Result operator()(Args args) const { return invoke_(target_, args); }
  // Empty for a function that reads the arguments itself.
  Span<ParamType> params() const { return params_; }

 private:
  template <class R, class... Params>
  struct Adapter {
    static constexpr std::array<size_t, sizeof...(Params) + 1> kStarts = [] {
      std::array<size_t, sizeof...(Params) + 1> starts{
          0, Unbox<std::decay_t<Params>>::kTypes.size()...};
      for (size_t i = 1; i < starts.size(); ++i) starts[i] += starts[i - 1];
      return starts;
    }();

    static constexpr std::array<ParamType, kStarts.back()> kTypes = [] {
      std::array<ParamType, kStarts.back()> types;
      size_t next = 0;
      for (const Span<ParamType> part : {Span<ParamType>(Unbox<std::decay_t<Params>>::kTypes)...}) {
        for (const ParamType& type : part) types[next++] = type;
      }
      return types;
    }();

    template <size_t... kIndex>
    static R call(const void* target, const Arg* args, std::index_sequence<kIndex...>) {
      auto* function = reinterpret_cast<R (*)(Params...)>(const_cast<void*>(target));
      return function(Unbox<std::decay_t<Params>>::from(args + kStarts[kIndex])...);
    }

    static Result invoke(const void* target, Args args) {
      constexpr std::index_sequence_for<Params...> kIndices;
      if constexpr (std::is_void_v<R>) {
        call(target, args.data(), kIndices);
        return {};
      } else {
        return Result(call(target, args.data(), kIndices));
      }
    }
  };

  Invoke invoke_ = nullptr;
  const void* target_ = nullptr;
  Span<ParamType> params_;
};

}  // namespace rushlight
