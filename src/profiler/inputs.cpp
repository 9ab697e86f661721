#include "profiler/inputs.h"

#include <algorithm>
#include <array>
#include <bit>

namespace rushlight::profiler {
namespace {

// The first word of each argument.
struct Header {
  ArgType type;
  DType dtype;
  bool contiguous;
  bool sparse;
  int32_t count;
};

inline void put(Words& words, ArgType type, Ints values, DType dtype = DType::Int64,
                bool contiguous = true, bool sparse = false) {
  const auto count = static_cast<int32_t>(values.size());
  words.push_back(std::bit_cast<int64_t>(Header{type, dtype, contiguous, sparse, count}));
  words.append(values);
}

void put_number(Words& words, const Scalar& value) {
  if (!value.is_inexact()) {
    return put(words, ArgType::Scalar, value.to<int64_t>(), value.exact_dtype());
  }
  const auto parts = std::bit_cast<std::array<int64_t, 2>>(value.to<Complex128>());
  put(words, ArgType::Scalar, parts, value.exact_dtype());
}

int64_t bytes_in(Tensors tensors) {
  uint64_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.defined()) bytes += static_cast<uint64_t>(tensor.numel()) * tensor.itemsize();
  }
  return static_cast<int64_t>(bytes);
}

// From the end if negative, and 1 where there is no such dimension.
double extent(const Input& input, int64_t dim) {
  const Ints shape = input.shape();
  if (dim < 0) dim += shape.size();
  return dim >= 0 && dim < shape.size() ? static_cast<double>(shape[dim]) : 1;
}

// Each element of `positions` meets one filter, which is a slice of the weight.
double convolution_flops(double positions, const Input& weight) {
  return weight.elements() == 0 ? 0 : 2 * positions * weight.elements() / extent(weight, 0);
}

double attention_flops(const Input& query, const Input& key, const Input& value) {
  if (query.elements() == 0) return 0;
  const double scores = query.elements() / extent(query, -1) * extent(key, -2);
  return 2 * scores * (extent(query, -1) + extent(value, -1));
}

double uncounted_flops(std::string_view name, const Inputs& in, double outputs) {
  if (name == "conv1d" || name == "conv3d") return convolution_flops(outputs, in[1]);
  if (name.starts_with("conv_transpose")) return convolution_flops(in[0].elements(), in[1]);
  if (name == "convolution" || name == "_convolve_to_size") {
    return convolution_flops(in[6].words[0] != 0 ? in[0].elements() : outputs, in[1]);
  }
  if (name == "_convolve_weight_gradient") {
    // Each element of the weight meets every position of one output channel.
    return 2 * outputs * in[1].elements() / extent(in[1], 1);
  }
  if (name == "convolution_backward") {
    const Ints wanted = in.back().words;
    const double products = wanted.size() < 2 ? 2 : static_cast<double>(wanted[0] + wanted[1]);
    return products * convolution_flops(in[in[7].words[0] != 0 ? 1 : 0].elements(), in[2]);
  }
  if (name == "scaled_dot_product_attention") return attention_flops(in[0], in[1], in[2]);
  // Five products against the forward's two, since the scores are computed again.
  if (name == "_tiled_attention_backward") return 2.5 * attention_flops(in[1], in[2], in[3]);
  if (name == "_lstm_sweep") return 2 * in[0].elements() * extent(in[3], 1);
  if (name == "_lstm_sweep_backward") return 2 * in[5].elements() * extent(in[6], 1);
  if (name == "mv" || name == "dot") return 2 * in[0].elements();
  return 0;
}

}  // namespace

void pack(Args args, Words& words) {
  for (const Arg& arg : args) {
    switch (arg.type()) {
      case ArgType::Tensor: {
        const Tensor& tensor = arg.tensor();
        put(words, arg.type(), tensor.sizes(), tensor.dtype(), tensor.is_contiguous(),
            tensor.is_sparse());
        break;
      }
      case ArgType::Tensors:
        put(words, arg.type(), bytes_in(arg.tensors()));
        break;
      case ArgType::Bool:
      case ArgType::Int:
      case ArgType::Float:
      case ArgType::Scalar:
        put_number(words, arg.scalar());
        break;
      case ArgType::Ints:
        put(words, arg.type(), arg.as<Ints>());
        break;
      default:
        put(words, arg.type(), {});
    }
  }
}

Inputs unpack(Ints words) {
  Inputs inputs;
  while (!words.empty()) {
    const auto header = std::bit_cast<Header>(words[0]);
    inputs.push_back({header.type, header.dtype, header.contiguous, header.sparse,
                      words.drop_first().first(header.count)});
    words = words.drop_first(1 + header.count);
  }
  return inputs;
}

std::optional<Scalar> Input::number() const {
  if (type != ArgType::Scalar) return std::nullopt;
  if (dtype == DType::Bool) return words[0] != 0;
  if (dtype == DType::Int64) return words[0];
  const auto real = std::bit_cast<double>(words[0]);
  if (dtype == DType::Float64) return real;
  return Complex128(real, std::bit_cast<double>(words[1]));
}

std::string_view Input::type_name() const {
  static constexpr std::array<std::string_view, kDTypeCount> kNames{
      "bool",  "unsigned char", "signed char",         "short int",
      "int",   "long int",      "c10::Half",           "c10::BFloat16",
      "float", "double",        "c10::complex<float>", "c10::complex<double>"};
  switch (type) {
    case ArgType::Tensor:
      return kNames[static_cast<int>(dtype)];
    case ArgType::Tensors:
      return "TensorList";
    case ArgType::Ints:
    case ArgType::Floats:
    case ArgType::Scalars:
      return "ScalarList";
    case ArgType::Scalar:
    case ArgType::DType:
    case ArgType::Layout:
    case ArgType::MemoryFormat:
      return "Scalar";
    default:
      return "";
  }
}

double Input::elements() const {
  double count = 1;
  for (const int64_t size : shape()) count *= static_cast<double>(size);
  return count;
}

double Input::bytes() const {
  if (type == ArgType::Tensors) return static_cast<double>(words[0]);
  return type == ArgType::Tensor && !sparse ? elements() * static_cast<double>(size_of(dtype)) : 0;
}

std::string list_text(Ints values) {
  std::string text = "[";
  for (const int64_t value : values) text += (text.size() > 1 ? ", " : "") + to_text(value);
  return text + "]";
}

std::string shapes_text(const Inputs& inputs) {
  std::string text = "[";
  for (const Input& input : inputs)
    text += (text.size() > 1 ? ", " : "") + list_text(input.shape());
  return text + "]";
}

Work work_of(const OpDef& op, const Inputs& inputs, double outputs) {
  if (inputs.size() < 2 || outputs == 0 || inputs[0].sparse || inputs[1].sparse) return {};
  const std::string_view name = op.schema.name;
  const auto counted = [](double flops) { return Work{flops, flops}; };
  if (name == "add" || name == "mul") return {inputs[0].elements(), outputs};
  if (name == "conv2d") return counted(convolution_flops(outputs, inputs[1]));
  if (name == "addmm" || name == "baddbmm") return counted(2 * outputs * extent(inputs[1], -1));
  if (name == "mm" || name == "bmm" || name == "matmul" || name == "linear") {
    const double flops = 2 * outputs * extent(inputs[0], -1);
    return {inputs[1].shape().size() > 1 ? flops : 0, flops};
  }
  return {0, uncounted_flops(name, inputs, outputs)};
}

Traffic traffic_of(const OpDef& op, const Inputs& inputs, double result_bytes) {
  Traffic traffic{0, result_bytes};
  for (const Input& input : inputs) {
    // Only a part of the target changes, and the sizes do not tell how large a part.
    if (input.sparse && op.returns_written) return {};
    traffic.read += input.bytes();
  }
  if (inputs.size() < 2) return traffic;
  const std::string_view name = op.schema.name;
  double picked = inputs[0].bytes();
  if (name == "embedding" || name == "index" || name == "index_select" || name == "gather") {
    picked = result_bytes;
  } else if (name == "embedding_bag" && inputs[0].elements() > 0) {
    picked *= inputs[1].elements() / extent(inputs[0], 0);
  }
  traffic.read -= std::max(inputs[0].bytes() - picked, 0.0);
  return traffic;
}

}  // namespace rushlight::profiler
