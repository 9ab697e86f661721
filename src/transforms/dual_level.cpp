#include "transforms/dual_level.h"

#include <algorithm>
#include <utility>

#include "autograd/record.h"
#include "autograd/view_history.h"
#include "ops/define.h"
#include "transforms/tangents.h"

namespace rushlight::transforms {
namespace {

using autograd::Tangents;

// A copy of the tangent with its primal's strides, so that the primal's views fit it too.
Tensor laid_out_like(const Tensor& primal, const Tensor& tangent) {
  const Tensor copy = empty_strided(primal.sizes(), primal.strides(), primal.options());
  return tangent.defined() ? copy_(copy, tangent) : zero_(copy);
}

bool reads_argument(const OpDef& op, int index) {
  return std::ranges::count(op.sources, Source{Source::Argument, static_cast<uint8_t>(index)}) > 0;
}

}  // namespace

void DualLevel::count_as_closed() {
  if (std::exchange(counted_, false)) --autograd::open_dual_levels;
}

void DualLevel::close() {
  const Ref<Level> alive(this);
  Level::close();
  count_as_closed();
  for (const Ref<Tangents>& tangents : std::exchange(shared_, {})) {
    for (Tangents::Entry& entry : tangents->entries) {
      if (entry.level.get() == this) entry = {};
    }
  }
}

Tangents::Entry* DualLevel::entry_of(const Tensor& tensor) const {
  const autograd::GradState* state = autograd::state_if_any(tensor);
  if (!state || !state->tangents) return nullptr;
  for (Tangents::Entry& entry : state->tangents->entries) {
    if (entry.level.get() == this) return &entry;
  }
  return nullptr;
}

Tensor DualLevel::primal_of(const Tensor& dual) {
  Tensor primal = alias(dual);
  // As the root of its own views, it neither inherits a tangent nor passes one on.
  primal.impl()->base = {};
  return primal;
}

Tensor DualLevel::make_dual(const Tensor& primal, const Tensor& tangent) {
  check<ErrorKind::Value>(is_inexact(primal.dtype()) && is_inexact(tangent.dtype()),
                          "a primal and its tangent must be floating or complex, not {} and {}",
                          primal.dtype(), tangent.dtype());
  check(primal.sizes() == tangent.sizes(),
        "a tangent of shape {} does not fit a primal of shape {}", tangent.sizes(), primal.sizes());
  check(!entry_of(primal) && !entry_of(tangent),
        "a tensor can have only one tangent at each level");
  Tensor dual = primal_of(primal);
  set_tangent(dual, tangent);
  return dual;
}

Tensor DualLevel::tangent_of(const Tensor& tensor) {
  const Tangents::Entry* entry = entry_of(tensor);
  const Tensor base(tensor.impl()->base);
  if (entry && (!base.defined() || entry->version == tensor.version())) return entry->value;
  const Tangents::Entry* whole = base.defined() ? entry_of(base) : nullptr;
  if (!whole) return {};
  Tensor tangent = autograd::Window(tensor, base).of(laid_out_like(base, whole->value));
  set_tangent(tensor, tangent);
  return tangent;
}

void DualLevel::set_tangent(const Tensor& tensor, const Tensor& tangent) {
  Tensor fitted = cast(is_complex(tensor.dtype()) ? tangent : real(tangent), tensor.dtype());
  if (fitted.sizes() != tensor.sizes()) fitted = expand(fitted, tensor.sizes());
  Ref<Tangents>& tangents = autograd::state_of(tensor).tangents;
  if (!tangents) tangents = make_ref<Tangents>();
  if (tangents->use_count() > 1) shared_.push_back(tangents);
  auto& entries = tangents->entries;
  for (int64_t i = entries.size() - 1; i >= 0; --i) {
    const auto* level = static_cast<const Level*>(entries[i].level.get());
    if (!level || level == this || !level->is_open()) entries.erase_at(i);
  }
  entries.push_back({Ref<RefCounted>(this), std::move(fitted), tensor.version()});
}

void DualLevel::replace_tangent(const Tensor& tensor, const Tensor& tangent) {
  if (const Tensor base(tensor.impl()->base); base.defined()) {
    const Tensor whole = laid_out_like(base, tangent_of(base));
    copy_(autograd::Window(tensor, base).of(whole),
          is_complex(tensor.dtype()) ? tangent : real(tangent));
    set_tangent(base, whole);
  }
  set_tangent(tensor, tangent);
}

// Tangents are replaced, never changed, since one tensor may be the tangent of several.
Result DualLevel::run_in_place(const OpDef& op, Args args) {
  const OpDef& formulas = autograd::formulas_of(op);
  const int written = std::countr_zero(op.written_arguments);
  const Tensor& self = args[written].tensor();
  const Tensor before = reads_argument(formulas, written) ? clone(self) : self;
  const MappedArgs inputs(op, args,
                          [&](const Tensor& t, int) { return t.is_same(self) ? before : t; });
  if (op.functional && op.functional->pointwise && op.functional->differentiable) {
    // In two steps, so that what a backward graph saves has its tangent.
    const Tensor value = call_for_tensor(formulas, inputs);
    check(value.sizes() == self.sizes() && is_castable(value.dtype(), self.dtype()),
          "a result of {} {} cannot be written in place to {} {}", value.dtype(), value.sizes(),
          self.dtype(), self.sizes());
    return copy_(self, value);
  }

  const Outside outside;
  const MappedArgs tangents(op, args, [&](const Tensor& t, int) { return tangent_of(t); });
  Result result = dispatch(op, args);
  if (!is_inexact(self.dtype())) return result;
  Tensor tangent;
  if (formulas.differentiable) tangent = push_forward(formulas, inputs, tangents, self)[0];
  if (!tangent.defined()) tangent = broadcast_zeros(self.sizes(), self.options());
  if (op.is_view) {
    set_tangent(self, tangent);
  } else {
    replace_tangent(self, tangent);
  }
  return result;
}

Result DualLevel::run(const OpDef& op, Args args) {
  const auto is_dual = [&](const Tensor& t) {
    return entry_of(t) || (t.impl()->base && entry_of(Tensor(t.impl()->base)));
  };
  const bool differentiates = !is_excluded(Layer::ForwardAutograd) &&
                              (op.differentiable || op.returns_written) &&
                              any_tensor(args, op.tensor_arguments, is_dual);
  if (differentiates && autograd::differentiates_by_decomposition(op))
    return run_decomposition(op, args);
  if (differentiates && op.written_arguments != 0) {
    check<ErrorKind::NotImplemented>(
        op.form != Form::Out && op.returns_written && op.schema.returns.size() == 1,
        "forward mode does not support out=, or operators that change several tensors");
    return run_in_place(op, args);
  }

  const Outside outside;
  if (!differentiates) return dispatch(op, args);
  const MappedArgs tangents(op, args, [&](const Tensor& t, int) { return tangent_of(t); });
  Result result = dispatch(op, args);
  const auto is_smooth = [](const Tensor& t) { return t.defined() && is_inexact(t.dtype()); };
  if (std::ranges::none_of(result.tensors, is_smooth)) return result;
  const autograd::Grads pushed = push_forward(op, args, tangents, result.tensors);
  for (int64_t i = 0; i < pushed.size(); ++i) {
    if (!pushed[i].defined()) continue;
    Tensor& output = result.tensors[i];
    // A kernel that had nothing to do gave back its input, whose tangent must stay its own.
    if (any_tensor(args, op.tensor_arguments, [&](const Tensor& t) { return t.is_same(output); }))
      output = clone(output);
    set_tangent(output, pushed[i]);
  }
  return result;
}

}  // namespace rushlight::transforms
