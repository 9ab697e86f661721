// What running a graph needs from the program around it, and what it raises there.
#pragma once

#include <string>

#include "graph/ir.h"

namespace rushlight::graph {

// By default `print` goes to standard output, and shows a tensor by its dtype, shape and elements.
struct Host {
  void (*print)(const std::string& line);
  std::string (*format_tensor)(const Tensor& tensor);
  // For a graph that refers to a generator. By default the caller must keep it alive.
  std::shared_ptr<Generator> (*keep_generator)(Generator& generator);
};
Host& host();

// The `function` of a prim::PythonOp, as an opaque datum.
class HostFunction : public RefCounted {
 public:
  virtual Data call(Data inputs) const = 0;
};

// What `raise` in scripted code throws.
class Raised : public Error {
 public:
  explicit Raised(std::string message) : Error(ErrorKind::Runtime, std::move(message)) {}
};

// One level of a recursion over calls or containers, which may be cyclic. Raises past a depth
// that the stack can take.
class Descent {
 public:
  Descent();
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent();
};

std::string to_text(const Place& place);

}  // namespace rushlight::graph
