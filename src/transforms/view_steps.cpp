#include "transforms/view_steps.h"

#include <numeric>
#include <string>

#include "ops/table.h"

namespace rushlight::transforms {
namespace {

// "select.int" and "_scatter" give select_scatter; with "_copy", select_copy.int.
const OpDef* relative_of(const OpDef& op, const char* suffix) {
  const Schema& schema = op.schema;
  const std::string name = (schema.name == "swapaxes" ? "transpose" : schema.name) + suffix;
  for (const std::string& overload : {"." + schema.overload, std::string(), std::string(".int")}) {
    if (const OpDef* found = find_op(name + overload)) return found;
  }
  return nullptr;
}

Tensor take_view(const OpDef& op, Args args, bool as_view) {
  return call_for_tensor(as_view ? op : *relative_of(op, "_copy"), args);
}

// A value need not have the strides that it has in eager mode, so it may not be viewable.
Tensor reshaped(const Tensor& value, Ints sizes, bool as_view) {
  return as_view ? reshape(value, sizes) : view_copy(value, sizes);
}

Tensor with_strides_of(const Tensor& layout, const Tensor& base) {
  if (base.strides() == layout.strides()) return base;
  const int64_t length = extent(layout.sizes(), layout.strides());
  const Tensor memory = as_strided_scatter(zeros(length, layout.options()), base, layout.sizes(),
                                           layout.strides(), 0);
  return as_strided(memory, layout.sizes(), layout.strides(), 0);
}

bool changes_dtype(const OpDef& op) {
  return op.schema.name.starts_with("view_as_") || op.schema.overload == "dtype";
}

}  // namespace

ViewStep::ViewStep(const Tensor& view) {
  remember(as_strided_op.def(), {view.sizes(), view.strides(), view.offset()});
}

// One of several results is remembered as the slice or the select that it is.
ViewStep::ViewStep(const OpDef& op, Args args, Tensors views, int64_t index) {
  if (&op == &as_strided_op.def()) {
    *this = ViewStep(views[0]);
  } else if (&op == &unbind_op.def()) {
    remember(select_op.def(), {args[1], index});
  } else if (&op == &split_with_sizes_op.def()) {
    const Ints lengths = args[1].as<Ints>();
    const int64_t start = std::accumulate(lengths.begin(), lengths.begin() + index, int64_t{0});
    remember(slice_op.def(), {args[2], start, start + lengths[index], int64_t{1}});
  } else if (&op == &view_op.def()) {
    remember(op, Arg(views[0].sizes()));
  } else {
    remember(op, args.drop_first());
  }
}

void ViewStep::remember(const OpDef& op, Args rest) {
  op_ = &op;
  for (const Arg& arg : rest) rest_.emplace_back(arg);
}

bool ViewStep::is_from_base() const { return op_ == &as_strided_op.def(); }

bool ViewStep::may_repeat() const {
  return is_from_base() || op_ == &expand_op.def() || op_ == &unfold_op.def();
}

ArgList ViewStep::arguments_for(const Tensor& parent) const {
  ArgList args{parent};
  for (const Value& value : rest_) args.push_back(value.arg());
  return args;
}

Tensor ViewStep::apply(const Tensor& parent, const Tensor& layout, bool as_view) const {
  if (op_ == &view_op.def()) return reshaped(parent, rest_[0].arg().as<Ints>(), as_view);
  const Tensor source = is_from_base()        ? with_strides_of(layout, parent)
                        : changes_dtype(*op_) ? contiguous(parent)
                                              : parent;
  ArgList args = arguments_for(source);
  if (is_from_base()) args[3] = args[3].as<int64_t>() - layout.offset() + source.offset();
  return take_view(*op_, args, as_view);
}

Tensor ViewStep::put_back(const Tensor& parent, const Tensor& value, const Tensor& layout,
                          bool as_view) const {
  const std::string& name = op_->schema.name;
  if (const OpDef* scatter = relative_of(*op_, "_scatter")) {
    const Tensor source = is_from_base() ? with_strides_of(layout, parent) : parent;
    ArgList args = arguments_for(source);
    if (is_from_base()) args[3] = args[3].as<int64_t>() - layout.offset() + source.offset();
    args.insert_at(1, value);
    return call_for_tensor(*scatter, args);
  }
  if (name == "transpose" || name == "swapaxes" || name == "t")
    return take_view(*op_, arguments_for(value), as_view);
  if (name == "permute") {
    const Dims order = wrap_dims(rest_[0].arg().as<Ints>(), value.dim());
    Dims inverse(order);
    for (int64_t d = 0; d < order.size(); ++d) inverse[order[d]] = d;
    return take_view(*op_, {value, Ints(inverse)}, as_view);
  }
  if (changes_dtype(*op_)) {
    const Tensor packed = contiguous(value);
    if (name == "view") return take_view(*op_, {packed, parent.dtype()}, as_view);
    return take_view(name == "view_as_real" ? view_as_complex_op.def() : view_as_real_op.def(),
                     Arg(packed), as_view);
  }
  check<ErrorKind::NotImplemented>(value.numel() == parent.numel(),
                                   "a change cannot be carried back through {}", name);
  return value.sizes() == parent.sizes() ? value : reshaped(value, parent.sizes(), as_view);
}

// A view that repeats elements cannot be undone, but a part of it that does not can: straight to
// the base, by its strides.
std::vector<ViewStep> with_step(std::vector<ViewStep> steps, const ViewStep& step,
                                const Tensor& view, const Tensor& layout) {
  const bool by_strides = step.may_repeat() || (!steps.empty() && steps.back().is_from_base());
  if (by_strides && view.dtype() == layout.dtype()) return {ViewStep(view)};
  check<ErrorKind::NotImplemented>(
      !step.is_from_base(), "under functionalization, as_strided cannot follow a change of dtype");
  steps.push_back(step);
  return steps;
}

}  // namespace rushlight::transforms
