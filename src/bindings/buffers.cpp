#include "bindings/buffers.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "bindings/casters.h"
#include "bindings/slots.h"
#include "core/deferred.h"

namespace rushlight::python {
namespace {

// The struct module's codes, in the order of DType. It has none for bfloat16.
constexpr std::array<std::string_view, kDTypeCount> kFormats{"?", "B", "b", "h", "i",  "l",
                                                             "e", "",  "f", "d", "Zf", "Zd"};

// A memoryview holds the exporter's buffer for as long as it lives.
class Buffer {
 public:
  explicit Buffer(nb::handle exporter) : view_(owned(PyMemoryView_FromObject(exporter.ptr()))) {}

  const Py_buffer* operator->() const { return PyMemoryView_GET_BUFFER(view_.ptr()); }
  Ints sizes() const { return {(*this)->shape, (*this)->ndim}; }
  Ints byte_strides() const { return {(*this)->strides, (*this)->ndim}; }
  bool is_contiguous() const { return PyBuffer_IsContiguous(operator->(), 'C'); }

  std::string_view format() const {
    std::string_view format = (*this)->format;
    if (format.starts_with('@') || format.starts_with('=') || format.starts_with('<'))
      format.remove_prefix(1);
    return format == "q" ? "l" : format;
  }

  std::optional<DType> dtype() const {
    const auto* found = std::ranges::find(kFormats, format());
    if (found == kFormats.end()) return std::nullopt;
    const auto dtype = static_cast<DType>(found - kFormats.begin());
    return size_of(dtype) == (*this)->itemsize ? std::optional(dtype) : std::nullopt;
  }

  bool has_plain_strides() const {
    for (int64_t d = 0; d < sizes().size(); ++d) {
      const int64_t stride = byte_strides()[d];
      if (sizes()[d] > 1 && (stride < 0 || stride % (*this)->itemsize != 0)) return false;
    }
    return true;
  }

  Tensor tensor(DType dtype, Ints sizes, Ints strides, int64_t byte_offset) const {
    const int64_t bytes = checked_mul(extent(sizes, strides), size_of(dtype));
    auto storage =
        make_ref<Storage>(static_cast<char*>((*this)->buf) + byte_offset, bytes, share(view_));
    return tensor_on(std::move(storage), dtype, sizes, strides, 0);
  }

  Tensor tensor() const {
    Dims strides(byte_strides());
    for (int64_t& stride : strides) stride = std::abs(stride) / (*this)->itemsize;
    return tensor(*dtype(), sizes(), strides, 0);
  }

 private:
  nb::object view_;
};

// NumPy's name for the dtype is ours too.
std::optional<DType> dtype_by_name(nb::handle array) {
  const nb::object name = array.attr("dtype").attr("name");
  for (int i = 0; i < kDTypeCount; ++i) {
    if (name_of(static_cast<DType>(i)) == text_of(name)) return static_cast<DType>(i);
  }
  return std::nullopt;
}

[[noreturn]] void fail_on_dtype(nb::handle array) {
  fail<ErrorKind::Type>(
      "can't convert an array of {}: the supported dtypes are bool, uint8, int8 "
      "to int64, float16 to float64, complex64 and complex128",
      text_of(nb::str(nb::getattr(array, "dtype"))));
}

Buffer buffer_of_array(nb::handle array) try {
  return Buffer(array);
} catch (const nb::python_error&) {
  fail_on_dtype(array);
}

void warn_if_read_only(const Buffer& buffer) {
  if (buffer->readonly)
    warn("the given buffer is not writable, so do not write to the tensor that shares it");
}

Tensor from_numpy(nb::handle array) {
  check<ErrorKind::Type>(is_numpy_array(array), "from_numpy: expected np.ndarray (got {})",
                         type_name_of(array));
  const Buffer buffer = buffer_of_array(array);
  if (!buffer.dtype()) {
    if (!dtype_by_name(array)) fail_on_dtype(array);
    fail<ErrorKind::Value>(
        "from_numpy: the array's byte order is not the machine's: convert it with astype()");
  }
  check<ErrorKind::Value>(
      buffer.has_plain_strides(),
      "from_numpy: the byte strides {} are negative or split elements: pass array.copy()",
      buffer.byte_strides());
  warn_if_read_only(buffer);
  return buffer.tensor();
}

Tensor from_bytes(nb::handle exporter, DType dtype, int64_t count, int64_t offset) {
  check<ErrorKind::Value>(PyObject_CheckBuffer(exporter.ptr()),
                          "frombuffer: a {} does not implement the buffer protocol",
                          type_name_of(exporter));
  const Buffer buffer(exporter);
  const int64_t length = buffer->len;
  const int64_t size = size_of(dtype);
  check<ErrorKind::Value>(buffer.is_contiguous(), "frombuffer: the buffer is not contiguous");
  check<ErrorKind::Value>(length > 0 && count != 0,
                          "frombuffer: neither the buffer's length ({}) nor count ({}) may be 0",
                          length, count);
  check<ErrorKind::Value>(offset >= 0 && offset < length,
                          "frombuffer: offset {} is outside the buffer of {} bytes", offset,
                          length);
  check<ErrorKind::Value>(count > 0 || (length - offset) % size == 0,
                          "frombuffer: the {} bytes after offset {} are not a whole number of {}",
                          length - offset, offset, dtype);
  check<ErrorKind::Value>(
      count <= (length - offset) / size,
      "frombuffer: {} elements of {} after offset {} exceed the buffer of {} bytes", count, dtype,
      offset, length);
  warn_if_read_only(buffer);
  return buffer.tensor(dtype, count < 0 ? (length - offset) / size : count, 1, offset);
}

// What an exported buffer points to, which must outlast changes to the tensor.
struct Export {
  Ref<Storage> storage;
  Dims sizes;
  Dims byte_strides;
};

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  return guarded([&] {
    const Tensor& tensor = unwrap(self);
    check_exportable(tensor);
    const std::string_view format = kFormats[static_cast<int>(tensor.dtype())];
    check<ErrorKind::Type>(!format.empty(), "NumPy and buffers have no {}: use float() first",
                           tensor.dtype());
    auto held =
        std::make_unique<Export>(Export{tensor.storage(), tensor.sizes(), tensor.strides()});
    for (int64_t& stride : held->byte_strides) stride *= tensor.itemsize();
    static char nothing = 0;
    *view = {.buf = tensor.has_data() ? tensor.bytes() : &nothing,
             .obj = nullptr,
             .len = checked_mul(tensor.numel(), tensor.itemsize()),
             .itemsize = tensor.itemsize(),
             .readonly = 0,
             .ndim = static_cast<int>(tensor.dim()),
             .format = flags & PyBUF_FORMAT ? const_cast<char*>(format.data()) : nullptr,
             .shape = held->sizes.data(),
             .strides = held->byte_strides.data(),
             .suboffsets = nullptr,
             .internal = nullptr};
    const auto asks = [&](int request) { return (flags & request) == request; };
    const char order = asks(PyBUF_F_CONTIGUOUS) ? 'F' : asks(PyBUF_ANY_CONTIGUOUS) ? 'A' : 'C';
    const bool needs_order = !asks(PyBUF_STRIDES) || asks(PyBUF_C_CONTIGUOUS) || order != 'C';
    if (needs_order && !PyBuffer_IsContiguous(view, order)) {
      PyErr_SetString(PyExc_BufferError, "the tensor is not contiguous");
      return -1;
    }
    if (!asks(PyBUF_STRIDES)) view->strides = nullptr;
    if (!asks(PyBUF_ND)) {
      view->shape = nullptr;
      view->ndim = 1;
    }
    tensor.storage()->pin_address();
    view->internal = held.release();
    view->obj = Py_NewRef(self);
    return 0;
  });
}

void release_buffer(PyObject* /*self*/, Py_buffer* view) {
  delete static_cast<Export*>(view->internal);
}

}  // namespace

DType dtype_of_array(nb::handle array) {
  if (const std::optional<DType> dtype = dtype_by_name(array)) return *dtype;
  // There are no unsigned dtypes beyond uint8, but their values usually fit this one.
  if (text_of(nb::getattr(array.attr("dtype"), "kind")) == "u") return DType::Int64;
  fail_on_dtype(array);
}

Tensor readable_array(nb::handle array) {
  const Buffer buffer = buffer_of_array(array);
  if (buffer.dtype() && buffer.has_plain_strides()) return buffer.tensor();
  const DType dtype = dtype_of_array(array);
  Tensor copy = Buffer(array.attr("astype")(name_of(dtype), "C")).tensor();
  const bool was_unsigned = !dtype_by_name(array);
  const auto wrapped = [&] {
    const Ints values(copy.data<int64_t>(), copy.numel());
    return std::ranges::any_of(values, [](int64_t value) { return value < 0; });
  };
  check<ErrorKind::Overflow>(!was_unsigned || !wrapped(),
                             "an array of uint64 holds a value beyond int64");
  return copy;
}

void check_exportable(const Tensor& tensor) {
  check<ErrorKind::Type>(
      !tensor.is_quantized(),
      "can't share the memory of a quantized tensor: use dequantize() or int_repr()");
  check(!tensor.requires_grad() || !is_grad_enabled(),
        "can't share the memory of a tensor that requires grad: use tensor.detach() instead");
  finish_deferred_work("a tensor's memory was shared");
  if (tensor.device().type != DeviceType::CPU || tensor.impl()->payload) {
    fail<ErrorKind::Type>(
        "can't share the memory of a {} tensor on {}: only strided CPU tensors have a block of it",
        tensor.layout(), tensor.device());
  }
}

void add_buffer_slots(Slots& slots) {
  slots.insert(slots.end(),
               {slot(Py_bf_getbuffer, get_buffer), slot(Py_bf_releasebuffer, release_buffer)});
}

void bind_buffers(nb::module_& module) {
  module.def("_from_numpy", from_numpy, nb::arg("array").none());
  module.def("_from_buffer", from_bytes, nb::arg("buffer").none(), nb::arg("dtype"),
             nb::arg("count"), nb::arg("offset"));
  module.def("_is_numpy_array", is_numpy_array, nb::arg("object").none());
  module.def("_is_numpy_scalar", is_numpy_scalar, nb::arg("object").none());
}

}  // namespace rushlight::python
