// The functions of torch.fft, which resize their input and choose a primitive transform.
#include "ops/define.h"
#include "ops/fft/lines.h"

namespace rushlight {
namespace {

using namespace fourier;
using Norm = std::optional<std::string_view>;

// What the input and the result are. A Hermitian sequence is given by its first half.
enum Domains : uint8_t { AnyToComplex, RealToHalf, HalfToReal };
enum Direction : uint8_t { Forwards, Backwards };

int64_t normalization_for(Norm norm, Direction direction) {
  const std::string_view name = norm.value_or("backward");
  if (name == "ortho") return kOverRootOfLength;
  check(name == "forward" || name == "backward",
        "norm must be 'forward', 'backward' or 'ortho', but is '{}'", name);
  return (name == "forward") == (direction == Forwards) ? kOverLength : kUnscaled;
}

Tensor promoted(const Tensor& self, Domains domains) {
  const DType dtype = inexact_dtype(self.dtype());
  check(!is_half(dtype), "the dtype {} is not supported: convert to float32 first", dtype);
  check(domains != RealToHalf || !is_complex(dtype), "expected a real tensor, but got {}", dtype);
  return cast(self, domains == HalfToReal ? complex_dtype(dtype) : dtype);
}

// Cut short, or padded with zeros.
Tensor resized(const Tensor& x, int64_t dim, int64_t length) {
  if (length <= x.size(dim)) return length == x.size(dim) ? x : narrow(x, dim, 0, length);
  Dims missing = x.sizes();
  missing[dim] = length - x.size(dim);
  return cat({x, broadcast_zeros(missing, x.options())}, dim);
}

Dims transformed_dims(const Tensor& self, OptionalInts s, OptionalInts dim) {
  if (dim) {
    check(!s || s->size() == dim->size(), "s={} and dim={} must have the same length", *s, *dim);
    check<ErrorKind::Index>(self.dim() > 0 || dim->empty(),
                            "a tensor of rank 0 has no dimension to transform");
    return wrap_dims(*dim, self.dim());
  }
  check(s->size() <= self.dim(), "s={} is longer than the shape {}", *s, self.sizes());
  return Ints(all_dims(self.dim())).last(s ? s->size() : self.dim());
}

Tensor transformed(Domains domains, Direction direction, const Tensor& self, OptionalInts s,
                   OptionalInts dim, Norm norm) {
  Tensor x = promoted(self, domains);
  const Dims dims = transformed_dims(self, s, dim);
  check(domains == AnyToComplex || !dims.empty(), "at least one dimension must be transformed");
  int64_t length = 0;
  for (int64_t i = 0; i < dims.size(); ++i) {
    const bool is_halved = domains == HalfToReal && i == dims.size() - 1;
    const int64_t size = x.size(dims[i]);
    length = s && (*s)[i] != -1 ? (*s)[i] : is_halved ? 2 * (size - 1) : size;
    check(length >= 1, "cannot transform {} data points along dimension {}", length, dims[i]);
    x = resized(x, dims[i], is_halved ? length / 2 + 1 : length);
  }
  const int64_t normalization = normalization_for(norm, direction);
  // The real primitives go one way each, and conjugating their complex side turns them round.
  if (domains == HalfToReal)
    return _fft_c2r(direction == Forwards ? conj(x) : x, dims, normalization, length);
  if (domains == AnyToComplex)
    return _fft_c2c(cast(x, complex_dtype(x.dtype())), dims, normalization, direction == Forwards);
  const Tensor half = _fft_r2c(x, dims, normalization, true);
  return direction == Forwards ? half : conj(half);
}

template <Domains kDomains, Direction kDirection>
Tensor over_one(const Tensor& self, std::optional<int64_t> n, int64_t dim, Norm norm) {
  check(n != -1, "cannot transform -1 data points");
  return transformed(kDomains, kDirection, self, n.value_or(-1), dim, norm);
}

template <Domains kDomains, Direction kDirection>
Tensor over_two(const Tensor& self, OptionalInts s, Ints dim, Norm norm) {
  return transformed(kDomains, kDirection, self, s, dim, norm);
}

template <Domains kDomains, Direction kDirection>
Tensor over_many(const Tensor& self, OptionalInts s, OptionalInts dim, Norm norm) {
  return transformed(kDomains, kDirection, self, s, dim, norm);
}

// The first `count` of the n frequencies, of which those from `first_negative` on wrap round.
Tensor frequencies(int64_t n, double spacing, int64_t count, int64_t first_negative,
                   const Options& options) {
  const DType dtype = options.dtype.value_or(default_dtype());
  check(n >= 0, "n must not be negative, but is {}", n);
  check(is_inexact(dtype), "the dtype must be floating point or complex, but is {}", dtype);
  const Tensor cycles = arange(count, options.with(DType::Float64));
  sub_(slice(cycles, 0, first_negative), n);
  return cast(cycles / (static_cast<double>(n) * spacing), dtype);
}

template <Direction kDirection>
Tensor shifted(const Tensor& self, OptionalInts dim) {
  const Dims dims = dim ? Dims(*dim) : all_dims(self.dim());
  Dims shifts;
  for (const int64_t d : dims)
    shifts.push_back((self.size(d) + (kDirection == Forwards ? 0 : 1)) / 2);
  return roll(self, shifts, dims);
}

}  // namespace

const Op fft_fft_op =
    composite("fft_fft(Tensor self, int? n=None, int dim=-1, str? norm=None) -> Tensor",
              over_one<AnyToComplex, Forwards>);
const Op fft_fft2_op = composite(
    "fft_fft2(Tensor self, int[1]? s=None, int[1] dim=[-2, -1], str? norm=None) -> Tensor",
    over_two<AnyToComplex, Forwards>);
const Op fft_fftn_op =
    composite("fft_fftn(Tensor self, int[1]? s=None, int[1]? dim=None, str? norm=None) -> Tensor",
              over_many<AnyToComplex, Forwards>);

const Op fft_ifft_op =
    composite("fft_ifft(Tensor self, int? n=None, int dim=-1, str? norm=None) -> Tensor",
              over_one<AnyToComplex, Backwards>);
const Op fft_ifft2_op = composite(
    "fft_ifft2(Tensor self, int[1]? s=None, int[1] dim=[-2, -1], str? norm=None) -> Tensor",
    over_two<AnyToComplex, Backwards>);
const Op fft_ifftn_op =
    composite("fft_ifftn(Tensor self, int[1]? s=None, int[1]? dim=None, str? norm=None) -> Tensor",
              over_many<AnyToComplex, Backwards>);

const Op fft_rfft_op =
    composite("fft_rfft(Tensor self, int? n=None, int dim=-1, str? norm=None) -> Tensor",
              over_one<RealToHalf, Forwards>);
const Op fft_rfft2_op = composite(
    "fft_rfft2(Tensor self, int[1]? s=None, int[1] dim=[-2, -1], str? norm=None) -> Tensor",
    over_two<RealToHalf, Forwards>);
const Op fft_rfftn_op =
    composite("fft_rfftn(Tensor self, int[1]? s=None, int[1]? dim=None, str? norm=None) -> Tensor",
              over_many<RealToHalf, Forwards>);

const Op fft_irfft_op =
    composite("fft_irfft(Tensor self, int? n=None, int dim=-1, str? norm=None) -> Tensor",
              over_one<HalfToReal, Backwards>);
const Op fft_irfft2_op = composite(
    "fft_irfft2(Tensor self, int[1]? s=None, int[1] dim=[-2, -1], str? norm=None) -> Tensor",
    over_two<HalfToReal, Backwards>);
const Op fft_irfftn_op =
    composite("fft_irfftn(Tensor self, int[1]? s=None, int[1]? dim=None, str? norm=None) -> Tensor",
              over_many<HalfToReal, Backwards>);

const Op fft_hfft_op =
    composite("fft_hfft(Tensor self, int? n=None, int dim=-1, str? norm=None) -> Tensor",
              over_one<HalfToReal, Forwards>);
const Op fft_hfft2_op = composite(
    "fft_hfft2(Tensor self, int[1]? s=None, int[1] dim=[-2, -1], str? norm=None) -> Tensor",
    over_two<HalfToReal, Forwards>);
const Op fft_hfftn_op =
    composite("fft_hfftn(Tensor self, int[1]? s=None, int[1]? dim=None, str? norm=None) -> Tensor",
              over_many<HalfToReal, Forwards>);

const Op fft_ihfft_op =
    composite("fft_ihfft(Tensor self, int? n=None, int dim=-1, str? norm=None) -> Tensor",
              over_one<RealToHalf, Backwards>);
const Op fft_ihfft2_op = composite(
    "fft_ihfft2(Tensor self, int[1]? s=None, int[1] dim=[-2, -1], str? norm=None) -> Tensor",
    over_two<RealToHalf, Backwards>);
const Op fft_ihfftn_op =
    composite("fft_ihfftn(Tensor self, int[1]? s=None, int[1]? dim=None, str? norm=None) -> Tensor",
              over_many<RealToHalf, Backwards>);

const Op fft_fftfreq_op = composite("fft_fftfreq(int n, float d=1.0, *, Options options) -> Tensor",
                                    [](int64_t n, double d, const Options& options) {
                                      return frequencies(n, d, n, n - n / 2, options);
                                    });
const Op fft_rfftfreq_op =
    composite("fft_rfftfreq(int n, float d=1.0, *, Options options) -> Tensor",
              [](int64_t n, double d, const Options& options) {
                return frequencies(n, d, n / 2 + 1, n / 2 + 1, options);
              });

const Op fft_fftshift_op =
    composite("fft_fftshift(Tensor self, int[1]? dim=None) -> Tensor", shifted<Forwards>);
const Op fft_ifftshift_op =
    composite("fft_ifftshift(Tensor self, int[1]? dim=None) -> Tensor", shifted<Backwards>);

}  // namespace rushlight
