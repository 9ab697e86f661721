#include "bindings/from_data.h"

#include "bindings/buffers.h"
#include "bindings/tracing.h"
#include "core/threads.h"
#include "ops/ops.h"
#include "ops/walk.h"
#include "transforms/levels.h"

namespace rushlight::python {
namespace {

constexpr int64_t kMaxNesting = 128;

bool is_nested(nb::handle object) {
  PyObject* data = object.ptr();
  if (PyList_Check(data) || PyTuple_Check(data)) return true;
  if (is_numpy_array(object)) return nb::cast<int>(object.attr("ndim")) > 0;
  return PySequence_Check(data) && !PyUnicode_Check(data) && !is_tensor(object) &&
         !is_numpy_scalar(object);
}

// A tuple, so that code which runs meanwhile cannot change it under us.
nb::tuple as_tuple(nb::handle sequence) {
  return nb::steal<nb::tuple>(owned(PySequence_Tuple(sequence.ptr())).release());
}

// The first element at each depth decides; store() checks the others.
Dims sizes_of(nb::handle data) {
  Dims sizes;
  for (nb::object level = nb::borrow(data); is_nested(level);) {
    check<ErrorKind::Value>(sizes.size() < kMaxNesting, "the data is nested more than {} deep",
                            kMaxNesting);
    sizes.push_back(static_cast<int64_t>(nb::len(level)));
    if (sizes.back() == 0) break;
    level = owned(PySequence_GetItem(level.ptr(), 0));
  }
  return sizes;
}

Scalar number_from(nb::handle object) {
  if (is_tensor(object)) {
    check<ErrorKind::Value>(unwrap(object).numel() == 1,
                            "only tensors of one element can be items of a list, but this one has "
                            "shape {}: use stack()",
                            unwrap(object).sizes());
    return item(unwrap(object));
  }
  if (const std::optional<Scalar> value = scalar_from(object)) return *value;
  if (is_numpy_array(object) && !is_nested(object)) return number_from(object.attr("item")());
  check<ErrorKind::Type>(!is_nested(object),
                         "expected a number, but found a {}: the data is ragged",
                         type_name_of(object));
  check<ErrorKind::Type>(!PyUnicode_Check(object.ptr()), "a tensor cannot hold text");
  check(PyNumber_Check(object.ptr()), "could not infer the dtype of a {}", type_name_of(object));
  return *scalar_from(owned(PyIndex_Check(object.ptr()) ? PyNumber_Index(object.ptr())
                                                        : PyNumber_Float(object.ptr())));
}

std::optional<DType> dtype_within(nb::handle data, int64_t depth) {
  if (PyFloat_CheckExact(data.ptr())) return default_dtype();
  if (PyLong_CheckExact(data.ptr())) return DType::Int64;
  if (is_tensor(data)) return unwrap(data).dtype();
  if (is_numpy_array(data) || is_numpy_scalar(data)) return dtype_of_array(data);
  if (depth == 0 || !is_nested(data)) return number_from(data).natural_dtype();
  poll_interrupt();
  std::optional<DType> common;
  nb::handle previous;
  for (const nb::handle item : as_tuple(data)) {
    // Skipping repeats keeps [[0] * n] * n quick, so that its size is refused at once.
    if (item.is(std::exchange(previous, item))) continue;
    if (const auto dtype = dtype_within(item, depth - 1))
      common = promote(common.value_or(*dtype), *dtype);
  }
  return common;
}

class Filler {
 public:
  explicit Filler(const Tensor& tensor)
      : tensor_(tensor), dtype_(tensor.dtype()), next_(tensor.bytes()) {}

  void store(nb::handle data, int64_t depth) {
    if (depth == tensor_.dim()) return store_number(data);
    check<ErrorKind::Type>(is_nested(data), "expected a sequence at dimension {}, but found a {}",
                           depth, type_name_of(data));
    if (is_numpy_array(data)) return store_array(data, depth);
    poll_interrupt();
    const nb::tuple items = as_tuple(data);
    check<ErrorKind::Value>(static_cast<int64_t>(items.size()) == tensor_.size(depth),
                            "expected sequence of length {} at dim {} (got {})",
                            tensor_.size(depth), depth, items.size());
    for (const nb::handle item : items) store(item, depth + 1);
  }

 private:
  void store_number(nb::handle data) {
    // An integer that is stored as a float may be beyond 64 bits.
    const bool as_float = is_inexact(dtype_) && PyLong_CheckExact(data.ptr());
    const Scalar value =
        as_float ? Scalar(nb::cast<double>(owned(PyNumber_Float(data.ptr())))) : number_from(data);
    check<ErrorKind::Type>(!value.is_complex() || is_complex(dtype_) || dtype_ == DType::Bool,
                           "cannot store the complex number {} as {}", value, dtype_);
    if (is_integer(dtype_)) value.check_fits(dtype_);
    value.store(next_, dtype_);
    next_ += size_of(dtype_);
  }

  void store_array(nb::handle data, int64_t depth) {
    const Tensor array = readable_array(data);
    const Ints sizes = tensor_.sizes().drop_first(depth);
    check<ErrorKind::Value>(array.sizes() == sizes,
                            "expected an array of shape {} at dim {} (got {})", sizes, depth,
                            array.sizes());
    const int64_t offset = (next_ - tensor_.bytes()) / size_of(dtype_);
    copy_elements(restrided(tensor_, sizes, tensor_.strides().drop_first(depth), offset), array);
    next_ += array.numel() * size_of(dtype_);
  }

  const Tensor& tensor_;
  DType dtype_;
  char* next_;
};

nb::object list_from(const char* data, DType dtype, Ints sizes, Ints strides) {
  if (sizes.empty()) return to_python(Scalar::load(data, dtype));
  poll_interrupt();
  nb::object list = owned(PyList_New(sizes[0]));
  for (int64_t i = 0; i < sizes[0]; ++i) {
    const char* part = data ? data + i * strides[0] * size_of(dtype) : nullptr;
    nb::object item = list_from(part, dtype, sizes.drop_first(), strides.drop_first());
    PyList_SET_ITEM(list.ptr(), i, item.release().ptr());
  }
  return list;
}

}  // namespace

Tensor tensor_from(nb::handle data, std::optional<DType> dtype, Device device, Copying copying) {
  const NoGrad unrecorded;
  Tensor tensor;
  if (is_tensor(data) || is_numpy_array(data)) {
    tensor = is_tensor(data) ? detach(unwrap(data)) : readable_array(data);
  } else {
    const Dims sizes = sizes_of(data);
    product(sizes);
    if (!dtype) dtype = dtype_within(data, sizes.size()).value_or(default_dtype());
    tensor = allocate(sizes, {*dtype, DeviceType::CPU});
    Filler(tensor).store(data, 0);
    // A transform or a trace has to see a tensor made, to let the function change it in place.
    const bool transformed =
        is_tracing() ||
        thread_layers.included & (bit(Layer::Transforms) | bit(Layer::Functionalization));
    copying = transformed ? Copying::Always : Copying::IfNeeded;
  }
  return to(tensor, device, dtype, false, copying == Copying::Always);
}

nb::object to_list(const Tensor& wrapped) {
  const Tensor tensor =
      wrapped.is_quantized() ? dequantize(wrapped) : transforms::fully_unwrapped(wrapped);
  check<ErrorKind::Value>(tensor.dim() <= kMaxNesting, "a list cannot be nested {} deep",
                          tensor.dim());
  return list_from(tensor.bytes(), tensor.dtype(), tensor.sizes(), tensor.strides());
}

}  // namespace rushlight::python
