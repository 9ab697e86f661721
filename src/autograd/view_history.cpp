#include "autograd/view_history.h"

#include <utility>

#include "autograd/history.h"
#include "ops/ops.h"

namespace rushlight::autograd {
namespace {

class CopySlices final : public Node {
 public:
  CopySlices(const Tensor& view, Ref<Node> change, int64_t own_edge)
      : window_(view, Tensor(view.impl()->base)), change_(std::move(change)), own_edge_(own_edge) {
    const Tensor base(view.impl()->base);
    base_strides_ = base.strides();
    add_output(base);
    for (int64_t i = 0; i < change_->edges().size(); ++i) {
      add_edge(i == own_edge ? gradient_edge(base) : change_->edges()[i]);
    }
  }

  std::string name() const override { return "CopySlices"; }
  void release_saved() override { change_->release_saved(); }

  // Outside the window the gradient passes through unchanged.
  Grads apply(Grads grads, Span<bool> needed) override {
    if (!grads[0].defined()) return Grads(edges().size());
    const Tensor whole =
        copy_(new_empty_strided(grads[0], grads[0].sizes(), base_strides_), grads[0]);
    const Tensor part = window_.of(whole);
    Grads results = change_->apply({clone(part, MemoryFormat::Contiguous)}, needed);
    if (needed[own_edge_]) {
      const Tensor& own = results[own_edge_];
      if (own.defined()) {
        copy_(part, is_complex(part.dtype()) ? own : real(own));
      } else {
        zero_(part);
      }
      results[own_edge_] = whole;
    }
    return results;
  }

 private:
  Window window_;
  Dims base_strides_;
  Ref<Node> change_;
  int64_t own_edge_;
};

}  // namespace

Window::Window(const Tensor& view, const Tensor& base)
    : sizes_(view.sizes()),
      strides_(view.strides()),
      byte_offset_(view.offset() * view.itemsize() - base.offset() * base.itemsize()),
      complex_(is_complex(view.dtype())) {}

Tensor Window::of(const Tensor& whole) const {
  if (is_complex(whole.dtype()) && !complex_) return of(view_as_real(whole));
  const int64_t offset = whole.offset() + byte_offset_ / whole.itemsize();
  if (is_complex(whole.dtype()) == complex_) return as_strided(whole, sizes_, strides_, offset);
  Dims strides = strides_;
  for (int64_t& stride : strides) stride *= 2;
  return view_as_complex(as_strided(whole, joined(sizes_, 2), joined(strides, 1), offset));
}

Edge replayed_view_edge(const Tensor& view) {
  const GradMode recording(true);
  const Tensor base(view.impl()->base);
  return gradient_edge(Window(view, base).of(base));
}

Ref<Node> changed_through_view(const Tensor& view, Ref<Node> change, int64_t own_edge) {
  return make_ref<CopySlices>(view, std::move(change), own_edge);
}

}  // namespace rushlight::autograd
