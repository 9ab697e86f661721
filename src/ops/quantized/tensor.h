// A quantized tensor: integers of a plain dtype, and in its payload what they stand for.
#pragma once

#include <memory>
#include <mutex>

#include "kernels/int8/bytes.h"
#include "ops/define.h"

namespace rushlight::quantized {

// An integer q stands for (q - zero_point) * scale.
struct Parameters {
  double scale = 1;
  int64_t zero_point = 0;
  // Defined if each index along `axis` has its own: contiguous float64 and int64, or both float32
  // where zero points may be fractions.
  Tensor scales;
  Tensor zero_points;
  int64_t axis = 0;

  static Parameters per_tensor(double scale, int64_t zero_point) {
    return {scale, zero_point, {}, {}, 0};
  }
  bool is_per_channel() const { return scales.defined(); }
  bool has_fractions() const { return is_per_channel() && is_floating(zero_points.dtype()); }
};

struct Packing;

struct Payload final : RefCounted {
  explicit Payload(Parameters given) : parameters(std::move(given)) {}

  const Parameters parameters;
  // A weight's packed copy, which notes the version that it was made from.
  std::mutex mutex;
  std::shared_ptr<const Packing> packing;
};

// These raise for a tensor that is not quantized.
Payload& payload_of(const Tensor& tensor);
inline const Parameters& parameters_of(const Tensor& t) { return payload_of(t).parameters; }
// The next two share memory with their argument. The parameters must suit the integers.
Tensor integers_of(const Tensor& tensor);
Tensor with_parameters(const Tensor& integers, Parameters parameters);

// These check the parameters against the dtype and the sizes.
Parameters checked_per_tensor(double scale, int64_t zero_point, DType dtype);
Parameters checked_per_channel(const Tensor& scales, const Tensor& zero_points, int64_t axis,
                               Ints sizes, DType dtype);

// Both keep the order of the dimensions in memory.
Tensor encoded(const Tensor& floats, const Parameters& parameters, DType dtype);
Tensor decoded(const Tensor& tensor);

// Whether it is qint8 or quint8 with one scale, which is what the kernels take.
bool has_byte_code(const Tensor& tensor);
kernels::int8::Code code_of(const Parameters& parameters, DType dtype);
inline kernels::int8::Code code_of(const Tensor& t) { return code_of(parameters_of(t), t.dtype()); }
inline uint8_t* bytes_of(const Tensor& t) { return reinterpret_cast<uint8_t*>(t.bytes()); }

// The family of operators whose kernels take quantized tensors as they are.
Op operation(std::string_view schema, Function kernel);
void install_layer();

}  // namespace rushlight::quantized
