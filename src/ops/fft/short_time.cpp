// The short-time Fourier transform and its inverse.
#include "ops/define.h"
#include "ops/fft/lines.h"

namespace rushlight {
namespace {

using namespace fourier;
using MaybeInt = std::optional<int64_t>;
using MaybeBool = std::optional<bool>;

// Below this sum of squared windows, a sample cannot be recovered.
constexpr double kLeastEnvelope = 1e-11;

struct Framing {
  int64_t hop;
  int64_t window_length;
  // Centred in n_fft samples.
  Tensor window;
};

Framing framing_for(const Tensor& self, int64_t n_fft, MaybeInt hop_length, MaybeInt win_length,
                    const Tensor& window) {
  const int64_t hop = hop_length.value_or(n_fft / 4), length = win_length.value_or(n_fft);
  check(n_fft > 0 && hop > 0, "n_fft and hop_length must be positive, but are {} and {}", n_fft,
        hop);
  check(length > 0 && length <= n_fft, "win_length must be from 1 to n_fft={}, but is {}", n_fft,
        length);
  const Tensor weights =
      window.defined() ? window : ones(length, self.options(real_dtype(self.dtype())));
  check(weights.sizes() == Ints(length),
        "the window must have win_length={} elements, but has shape {}", length, weights.sizes());
  const int64_t before = (n_fft - length) / 2;
  return {hop, length, constant_pad_nd(weights, {before, n_fft - length - before})};
}

Tensor short_time_transform(const Tensor& self, int64_t n_fft, MaybeInt hop_length,
                            MaybeInt win_length, const Tensor& window, bool center,
                            std::string_view pad_mode, bool normalized, MaybeBool onesided,
                            MaybeBool return_complex, MaybeBool align_to_window) {
  check(is_inexact(self.dtype()) && (self.dim() == 1 || self.dim() == 2),
        "expected a floating point or complex signal, or a batch of them, but got {} of shape {}",
        self.dtype(), self.sizes());
  const Framing framing = framing_for(self, n_fft, hop_length, win_length, window);
  const bool complex_frames = is_complex(self.dtype()) || is_complex(framing.window.dtype());
  check(complex_frames || return_complex.has_value(),
        "a real input needs return_complex to be given: pass return_complex=True");
  check(!complex_frames || !onesided.value_or(false),
        "a complex input or window cannot give a onesided result");
  check(!center || !align_to_window, "align_to_window may be set only with center=False");

  Tensor signal = self;
  if (center) signal = squeeze(pad(unsqueeze(self, 0), {n_fft / 2, n_fft / 2}, pad_mode), 0);
  check(n_fft <= signal.size(-1), "n_fft={} is longer than the signal's {} samples", n_fft,
        signal.size(-1));
  if (align_to_window.value_or(false)) {
    const int64_t margin = (n_fft - framing.window_length) / 2;
    signal = constant_pad_nd(signal, {margin, n_fft - framing.window_length - margin});
  }
  const Tensor frames = unfold(signal, -1, n_fft, framing.hop) * framing.window;
  const int64_t scale = normalized ? kOverRootOfLength : kUnscaled;
  const Tensor spectra = mT(complex_frames ? _fft_c2c(frames, -1, scale, true)
                                           : _fft_r2c(frames, -1, scale, onesided.value_or(true)));
  return return_complex.value_or(true) ? spectra : view_as_real(spectra);
}

// Sums frames of shape (..., count, n_fft) into signals, each `hop` samples after the last.
Tensor overlapped(const Tensor& frames, int64_t hop) {
  const int64_t n_fft = frames.size(-1);
  const int64_t length = checked_add(n_fft, checked_mul(hop, frames.size(-2) - 1));
  const Tensor places = unfold(arange(length, frames.options(DType::Int64)), 0, n_fft, hop);
  const Tensor silence = zeros(joined(frames.sizes().drop_last(2), length), frames.options());
  return index_add_(silence, -1, flatten(places), flatten(frames, -2));
}

Tensor inverse_short_time_transform(const Tensor& self, int64_t n_fft, MaybeInt hop_length,
                                    MaybeInt win_length, const Tensor& window, bool center,
                                    bool normalized, MaybeBool onesided, MaybeInt length,
                                    bool return_complex) {
  check(is_complex(self.dtype()) && (self.dim() == 2 || self.dim() == 3) && self.numel() > 0,
        "expected a complex spectrogram, as stft gives with return_complex=True, but got {} of "
        "shape {}",
        self.dtype(), self.sizes());
  const Framing framing = framing_for(self, n_fft, hop_length, win_length, window);
  check(framing.hop <= framing.window_length, "hop_length={} is longer than win_length={}",
        framing.hop, framing.window_length);
  const bool is_halved = onesided.value_or(self.size(-2) != n_fft);
  check(self.size(-2) == (is_halved ? n_fft / 2 + 1 : n_fft),
        "{} frequencies do not fit n_fft={} with onesided={}", self.size(-2), n_fft, is_halved);
  check(return_complex ? !is_halved : !is_complex(framing.window.dtype()),
        "return_complex must be False for a onesided input, and True for a complex window");
  check(length.value_or(0) >= 0, "length must not be negative, but is {}", length.value_or(0));

  const int64_t scale = normalized ? kOverRootOfLength : kOverLength;
  const Tensor frames = return_complex
                            ? _fft_c2c(mT(self), -1, scale, false)
                            : _fft_c2r(narrow(mT(self), -1, 0, n_fft / 2 + 1), -1, scale, n_fft);
  const Tensor signal = overlapped(frames * framing.window, framing.hop);
  const Tensor envelope =
      overlapped(expand(square(framing.window), {self.size(-1), n_fft}), framing.hop);

  const int64_t start = center ? n_fft / 2 : 0;
  const int64_t end = length ? checked_add(start, *length) : signal.size(-1) - start;
  const Tensor weights = slice(envelope, -1, start, end);
  check(!weights.has_data() || item(amin(abs(weights))).to<double>() >= kLeastEnvelope,
        "the window's overlap-add is zero somewhere, so the signal cannot be recovered: use a "
        "shorter hop, center=True or another window");
  const Tensor result = slice(signal, -1, start, end) / weights;
  if (end <= signal.size(-1)) return result;
  warn("istft: the signal is shorter than `length`, so its end is padded with zeros");
  return constant_pad_nd(result, {0, end - signal.size(-1)});
}

}  // namespace

const Op stft_op = composite(
    "stft.center(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? "
    "window=None, bool center=True, str pad_mode='reflect', bool normalized=False, bool? "
    "onesided=None, bool? return_complex=None, bool? align_to_window=None) -> Tensor",
    short_time_transform);

const Op istft_op = composite(
    "istft(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? "
    "window=None, bool center=True, bool normalized=False, bool? onesided=None, int? length=None, "
    "bool return_complex=False) -> Tensor",
    inverse_short_time_transform);

}  // namespace rushlight
