// Function transforms as a stack of levels, which lets them nest in any order.
//
// The innermost level sees each call first. It rewrites the call for the tensors that it wraps,
// and makes the new calls outside itself, where the next level sees them.
#pragma once

#include <vector>

#include "core/dispatch.h"
#include "core/function_ref.h"

namespace rushlight::transforms {

class Level;

// The payload of a tensor that stands for another one, `value`, inside a level.
struct Wrapper : RefCounted {
  Ref<Level> level;
  Tensor value;
};

// Null for a tensor that wraps nothing.
Wrapper* wrapper_of(const Tensor& tensor);

class Level : public RefCounted {
 public:
  // Levels close in the reverse of the order in which they opened, on the same thread.
  void open();
  virtual void close();
  bool is_open() const { return is_open_; }

  // Null unless the tensor is one of this level's wrappers.
  Wrapper* own(const Tensor& tensor) const;

  virtual Result run(const OpDef& op, Args args) = 0;
  // What a wrapper amounts to once the level has closed, or to a reader of its numbers.
  virtual Tensor value_for_others(const Tensor& wrapper) = 0;

 private:
  friend class Outside;

  Level* outer_ = nullptr;
  bool is_open_ = false;
};

// Null outside all transforms.
Level* innermost_level();

// Hides the innermost level for a scope.
class Outside {
 public:
  Outside();
  Outside(const Outside&) = delete;
  Outside& operator=(const Outside&) = delete;
  ~Outside();

 private:
  Level* hidden_;
};

// Keeps a level open for a scope.
class Opened {
 public:
  explicit Opened(Level& level) : level_(level) { level.open(); }
  Opened(const Opened&) = delete;
  Opened& operator=(const Opened&) = delete;
  ~Opened() { level_.close(); }

 private:
  Level& level_;
};

// The plain tensor under any number of wrappers.
Tensor fully_unwrapped(Tensor tensor);

// A call's arguments, with each tensor replaced.
class MappedArgs : public ArgList {
 public:
  // `map` is given each defined tensor and the position of its argument.
  MappedArgs(const OpDef& op, Args args, FunctionRef<Tensor(const Tensor&, int)> map);
  MappedArgs(const MappedArgs&) = delete;
  MappedArgs& operator=(const MappedArgs&) = delete;

 private:
  SmallVector<Tensor, 6> tensors_;
};

bool any_tensor(Args args, uint32_t bits, FunctionRef<bool(const Tensor&)> holds);

// A composite that may return a view has to be taken apart for its views to be seen.
inline bool hides_views(const OpDef& op) {
  return op.decomposition && op.may_alias && op.written_arguments == 0;
}

// Batch norm updates its running statistics though its schema, like ATen's, does not say so. Its
// decomposition shows the change.
bool hides_mutation(const OpDef& op, Args args);

}  // namespace rushlight::transforms
