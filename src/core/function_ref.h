// A borrowed callable, so that loops can be passed to compiled code without a heap or a template.
#pragma once

#include <type_traits>
#include <utility>

namespace rushlight {

template <class Signature>
class FunctionRef;

template <class R, class... Params>
class FunctionRef<R(Params...)> {
 public:
  template <class F>
  requires std::is_invocable_r_v<R, const F&, Params...> FunctionRef(const F& callable)
      : callable_(&callable), invoke_([](const void* erased, Params... params) -> R {
          return (*static_cast<const F*>(erased))(std::forward<Params>(params)...);
        }) {}

  R operator()(Params... params) const {
    return invoke_(callable_, std::forward<Params>(params)...);
  }

 private:
  const void* callable_;
  R (*invoke_)(const void*, Params...);
};

}  // namespace rushlight
