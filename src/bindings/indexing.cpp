// x[...] and x[...] = y. Numbers, slices, None and the ellipsis make a view; tensors and lists then
// pick from that view.
#include <algorithm>
#include <array>

#include "bindings/from_data.h"
#include "bindings/overrides.h"
#include "bindings/slots.h"
#include "bindings/tracing.h"
#include "ops/ops.h"

namespace rushlight::python {
namespace {

// NumPy's old rule, which PyTorch keeps, applies only to lists shorter than this.
constexpr Py_ssize_t kLongestListAsTuple = 32;

struct Item {
  enum Kind : uint8_t { Integer, Slice, NewAxis, Ellipsis, Flag, Picks };
  Kind kind = Integer;
  // The integer or the flag is `start`.
  int64_t start = 0;
  int64_t stop = 0;
  int64_t step = 1;
  Tensor picks = {};
  // The number or the slice, for a tracer.
  nb::handle given = {};

  int64_t dims_taken() const {
    if (kind == Picks) return picks.dtype() <= DType::UInt8 ? picks.dim() : 1;
    return kind == Integer || kind == Slice ? 1 : 0;
  }
};

Item item_from_tensor(Tensor tensor) {
  const bool is_traced_flag = is_tracing() && tensor.dtype() <= DType::UInt8;
  if (tensor.dim() > 0 || is_traced_flag || tensor.is_meta() || tensor.layers() != 0 ||
      is_inexact(tensor.dtype())) {
    return {.kind = Item::Picks, .picks = std::move(tensor)};
  }
  return {tensor.dtype() <= DType::UInt8 ? Item::Flag : Item::Integer, item(tensor).to<int64_t>()};
}

Item parse_item(nb::handle object) {
  PyObject* index = object.ptr();
  if (PySlice_Check(index)) {
    Item item{Item::Slice};
    // A tracer is told of the bounds later.
    const ExcludeLayer untraced(Layer::Tracer);
    if (PySlice_Unpack(index, &item.start, &item.stop, &item.step) < 0) nb::raise_python_error();
    check<ErrorKind::Value>(item.step > 0, "a slice's step must be greater than zero, not {}",
                            item.step);
    return item;
  }
  if (PyBool_Check(index)) return {Item::Flag, index == Py_True};
  if (index == Py_None) return {Item::NewAxis};
  if (index == Py_Ellipsis) return {Item::Ellipsis};
  if (!PyLong_CheckExact(index)) {
    if (is_tensor(object)) return item_from_tensor(unwrap(object));
    if (is_numpy_scalar(object) || (PySequence_Check(index) && !PyUnicode_Check(index))) {
      const Tensor given = tensor_from(object, {}, DeviceType::CPU, Copying::IfNeeded);
      const bool is_mask = given.dtype() <= DType::UInt8 && !is_numpy_scalar(object);
      const bool keeps_dtype = is_mask || given.dtype() == DType::Bool ||
                               (is_inexact(given.dtype()) && given.numel() > 0);
      return item_from_tensor(keeps_dtype ? given : to(given, DType::Int64));
    }
    check<ErrorKind::Index>(PyIndex_Check(index),
                            "only integers, slices, ..., None, and tensors or lists of integers or "
                            "bools are valid indices, not {}",
                            type_name_of(object));
  }
  const Py_ssize_t position = PyNumber_AsSsize_t(index, PyExc_IndexError);
  if (position == -1 && PyErr_Occurred()) nb::raise_python_error();
  return {Item::Integer, position};
}

bool stands_for_tuple(PyObject* index) {
  if (PyTuple_Check(index)) return true;
  if (!PyList_Check(index) || PyList_GET_SIZE(index) >= kLongestListAsTuple) return false;
  return std::ranges::any_of(Span(PySequence_Fast_ITEMS(index), PyList_GET_SIZE(index)),
                             [](PyObject* item) {
                               return is_tensor(item) || PySequence_Check(item) ||
                                      PySlice_Check(item) || item == Py_Ellipsis || item == Py_None;
                             });
}

// Whether any bound might have another value when the trace runs.
bool note_bounds(nb::handle given) {
  const auto* slice = reinterpret_cast<PySliceObject*>(given.ptr());
  int argument = 2;
  bool varies = false;
  for (PyObject* bound : {slice->start, slice->stop, slice->step}) {
    varies |= bound != Py_None && !PyLong_CheckExact(bound);
    note_number(argument++, bound);
  }
  return varies;
}

class Selection {
 public:
  Selection(const Tensor& self, PyObject* index) : view(self) {
    SmallVector<Item, 4> items;
    const nb::object parts = stands_for_tuple(index) ? nb::tuple(nb::handle(index)) : nb::object();
    if (parts) {
      for (const nb::handle part : parts) items.emplace_back(parse_item(part)).given = part;
    } else {
      items.emplace_back(parse_item(index)).given = index;
    }
    int64_t untouched = self.dim();
    for (const Item& item : items) untouched -= item.dims_taken();
    check<ErrorKind::Index>(untouched >= 0, "too many indices for a tensor of shape {}",
                            self.sizes());
    for (const Item& item : items) apply(item, untouched);
    while (!picks.empty() && !picks.back().defined()) picks.pop_back();
  }

  Tensor view;
  // Empty unless the index holds tensors, lists or bools.
  SmallVector<Tensor, 4> picks;

 private:
  void keep_dims(int64_t count) {
    dim_ += count;
    picks.resize(picks.size() + count);
  }

  void apply(const Item& item, int64_t& untouched) {
    switch (item.kind) {
      case Item::Integer:
        if (is_tracing()) note_number(2, item.given);
        view = select(view, dim_, item.start);
        break;
      case Item::Slice:
        if ((is_tracing() && note_bounds(item.given)) || item.start != 0 || item.step != 1 ||
            item.stop != PY_SSIZE_T_MAX) {
          view = slice(view, dim_, item.start, item.stop, item.step);
        }
        keep_dims(1);
        break;
      case Item::NewAxis:
        view = unsqueeze(view, dim_);
        keep_dims(1);
        break;
      case Item::Ellipsis:
        keep_dims(std::exchange(untouched, 0));
        break;
      case Item::Flag:
        view = unsqueeze(view, dim_++);
        picks.push_back(zeros(item.start != 0 ? 1 : 0, {DType::Int64, DeviceType::CPU}));
        break;
      case Item::Picks:
        picks.push_back(item.picks);
        dim_ += item.dims_taken();
        break;
    }
  }

  int64_t dim_ = 0;
};

PyObject* get_item(PyObject* self, PyObject* key) {
  return guarded([&] {
    const std::array args{self, key};
    if (const Call call{args.data(), 2}; is_intercepted(call)) {
      return intercept(nb::getattr(tensor_class, "__getitem__"), call).release().ptr();
    }
    const Tensor& tensor = unwrap(self);
    Selection selection(tensor, key);
    if (!selection.picks.empty())
      return wrap(index(selection.view, selection.picks)).release().ptr();
    if (selection.view.is_same(tensor)) {
      selection.view = PySlice_Check(key) ? slice(tensor, 0, 0, PY_SSIZE_T_MAX, 1) : alias(tensor);
    }
    return wrap(std::move(selection.view)).release().ptr();
  });
}

// A value may have more dimensions than its place, if the extra ones lead and have size 1.
Tensor without_leading_ones(Tensor value, int64_t rank) {
  while (value.dim() > rank && value.size(0) == 1) value = squeeze(value, 0);
  return value;
}

void assign(const Tensor& self, PyObject* key, nb::handle value) {
  const std::optional<Scalar> scalar = is_tensor(value) ? std::nullopt : scalar_from(value);
  check<ErrorKind::Type>(scalar || is_tensor(value), "can't assign a {} to a tensor of {}",
                         type_name_of(value), self.dtype());
  const Selection selection(self, key);
  const Tensor& target = selection.view;
  if (scalar && is_tracing()) note_number(selection.picks.empty() ? 1 : 0, value);
  if (!selection.picks.empty()) {
    const Tensor values = scalar ? scalar_tensor(*scalar, self.options()) : unwrap(value);
    index_put_(target, selection.picks,
               values.dim() == 0 ? to(values, self.dtype()) : without_leading_ones(values, 0));
  } else if (scalar) {
    fill_(target, *scalar);
  } else {
    copy_(target, without_leading_ones(unwrap(value), target.dim()));
  }
}

int set_item(PyObject* self, PyObject* key, PyObject* value) {
  return guarded([&] {
    check<ErrorKind::Type>(value != nullptr, "a tensor does not support deleting items");
    const std::array args{self, key, value};
    if (const Call call{args.data(), 3}; is_intercepted(call)) {
      intercept(nb::getattr(tensor_class, "__setitem__"), call);
    } else {
      assign(unwrap(self), key, value);
    }
    return 0;
  });
}

Py_ssize_t length(PyObject* self) {
  return guarded([&] {
    check<ErrorKind::Type>(unwrap(self).dim() > 0, "len() of a 0-d tensor");
    warn_of_constant("its length (use .shape[0])");
    return unwrap(self).size(0);
  });
}

}  // namespace

void add_indexing_slots(Slots& slots) {
  slots.insert(slots.end(), {slot(Py_mp_subscript, get_item), slot(Py_mp_ass_subscript, set_item),
                             slot(Py_mp_length, length)});
}

}  // namespace rushlight::python
