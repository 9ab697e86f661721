#include "ops/fft/plan.h"

#include <algorithm>
#include <kissfft.hh>
#include <vector>

#include "core/function_ref.h"

namespace rushlight::fourier {
namespace {

using Line = std::vector<Complex128>;

// KISS FFT takes p steps for each element and each prime factor p past 5. Beyond this sum of such
// factors, Bluestein's method is faster.
constexpr int64_t kMostSlowSteps = 32;
constexpr size_t kKeptEntries = 16;
constexpr int64_t kKeptElements = int64_t{1} << 20;

bool has_small_factors(int64_t n) {
  int64_t slow_steps = 0;
  for (int64_t p = 2; p <= kMostSlowSteps; ++p) {
    for (; n % p == 0; n /= p) slow_steps += p > 5 ? p : 0;
  }
  return n == 1 && slow_steps <= kMostSlowSteps;
}

// The first length from `least` on whose only prime factors are 2, 3 and 5.
int64_t next_fast_length(int64_t least) {
  int64_t best = INT64_MAX;
  for (int64_t fives = 1; fives < 5 * least; fives *= 5) {
    for (int64_t odd = fives; odd < 5 * least; odd *= 3) {
      int64_t length = odd;
      while (length < least) length *= 2;
      best = std::min(best, length);
    }
  }
  return best;
}

class MixedRadix final : public Plan {
 public:
  MixedRadix(int64_t n, bool inverse) : transform_(n, inverse) {}

  void run(Complex128* input, Complex128* output) override { transform_.transform(input, output); }

 private:
  kissfft<double> transform_;
};

// Since 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution with a chirp, and that may be
// done at any length from 2n - 1.
class Bluestein final : public Plan {
 public:
  Bluestein(int64_t n, bool inverse)
      : chirp_(n),
        padded_(next_fast_length(2 * n - 1)),
        spectrum_(padded_.size()),
        filter_(padded_.size()),
        transform_(padded_.size(), false) {
    const int64_t length = std::ssize(padded_);
    for (int64_t k = 0, square = 0; k < n; square = (square + 2 * k++ + 1) % (2 * n)) {
      chirp_[k] = turn(inverse ? square : -square, 2 * n);
      padded_[k] = padded_[(length - k) % length] =
          std::conj(chirp_[k]) / static_cast<double>(length);
    }
    transform_.transform(padded_.data(), filter_.data());
  }

  void run(Complex128* input, Complex128* output) override {
    const int64_t n = std::ssize(chirp_);
    for (int64_t k = 0; k < n; ++k) padded_[k] = times(input[k], chirp_[k]);
    std::fill(padded_.begin() + n, padded_.end(), 0);
    transform_.transform(padded_.data(), spectrum_.data());
    // Between two conjugations, the forward transform is the inverse one.
    for (size_t k = 0; k < padded_.size(); ++k)
      padded_[k] = std::conj(times(spectrum_[k], filter_[k]));
    transform_.transform(padded_.data(), spectrum_.data());
    for (int64_t k = 0; k < n; ++k) output[k] = times(std::conj(spectrum_[k]), chirp_[k]);
  }

 private:
  Line chirp_, padded_, spectrum_, filter_;
  kissfft<double> transform_;
};

std::unique_ptr<Plan> complex_plan(int64_t n, bool inverse) {
  if (has_small_factors(n)) return std::make_unique<MixedRadix>(n, inverse);
  return std::make_unique<Bluestein>(n, inverse);
}

// A real line of even length is read as a complex one of half the length, whose transform mixes
// those of the even and the odd samples.
class EvenReal final : public Plan {
 public:
  EvenReal(int64_t n, bool inverse)
      : half_(n / 2), inverse_(inverse), inner_(complex_plan(half_, inverse)) {
    for (int64_t k = 0; 2 * k <= half_; ++k) {
      // A further quarter turn takes the odd samples to or from the imaginary axis.
      const Complex128 root = turn(k, n);
      twiddles_.emplace_back(-root.imag(), inverse ? root.real() : -root.real());
    }
  }

  void run(Complex128* input, Complex128* output) override {
    if (inverse_) {
      input[0] = {input[0].real() + input[half_].real(), input[0].real() - input[half_].real()};
      mix_pairs(input, 1);
      inner_->run(input, output);
    } else {
      inner_->run(input, output);
      output[half_] = output[0].real() - output[0].imag();
      output[0] = output[0].real() + output[0].imag();
      mix_pairs(output, 0.5);
    }
  }

 private:
  void mix_pairs(Complex128* line, double scale) const {
    for (int64_t k = 1; 2 * k <= half_; ++k) {
      const Complex128 mirrored = std::conj(line[half_ - k]);
      const Complex128 even = line[k] + mirrored;
      const Complex128 odd = times(line[k] - mirrored, twiddles_[k]);
      line[k] = scale * (even + odd);
      line[half_ - k] = scale * std::conj(even - odd);
    }
  }

  int64_t half_;
  bool inverse_;
  std::unique_ptr<Plan> inner_;
  Line twiddles_;
};

class OddReal final : public Plan {
 public:
  OddReal(int64_t n, bool inverse) : n_(n), inverse_(inverse), inner_(complex_plan(n, inverse)) {}

  void run(Complex128* input, Complex128* output) override {
    if (inverse_) {
      input[0].imag(0);
      for (int64_t k = 1; 2 * k < n_; ++k) input[n_ - k] = std::conj(input[k]);
      inner_->run(input, output);
      for (int64_t k = 0; k < n_; ++k) reinterpret_cast<double*>(output)[k] = output[k].real();
    } else {
      // Backwards, so that each number is read before it is overwritten.
      for (int64_t k = n_ - 1; k >= 0; --k) input[k] = reinterpret_cast<double*>(input)[k];
      inner_->run(input, output);
      output[0].imag(0);
    }
  }

 private:
  int64_t n_;
  bool inverse_;
  std::unique_ptr<Plan> inner_;
};

std::unique_ptr<Plan> make_plan(Kind kind, int64_t n) {
  if (kind == Kind::Forward || kind == Kind::Inverse) return complex_plan(n, kind == Kind::Inverse);
  if (n % 2 == 0) return std::make_unique<EvenReal>(n, kind == Kind::ToReal);
  return std::make_unique<OddReal>(n, kind == Kind::ToReal);
}

template <class T>
class Recent {
 public:
  std::shared_ptr<T> get(Kind kind, int64_t length, FunctionRef<std::shared_ptr<T>()> make) {
    if (length > kKeptElements) return make();
    const auto matches = [&](const Entry& e) { return e.kind == kind && e.length == length; };
    auto found = std::find_if(entries_.begin(), entries_.end(), matches);
    if (found == entries_.end()) found = entries_.insert(found, {kind, length, make()});
    std::rotate(entries_.begin(), found, found + 1);
    size_t count = 0;
    for (int64_t total = 0; count < std::min(entries_.size(), kKeptEntries); ++count) {
      total += entries_[count].length;
      if (total > 2 * kKeptElements) break;
    }
    entries_.resize(count);
    return entries_.front().value;
  }

 private:
  struct Entry {
    Kind kind;
    int64_t length;
    std::shared_ptr<T> value;
  };

  // The latest comes first.
  std::vector<Entry> entries_;
};

}  // namespace

std::shared_ptr<Plan> plan_for(Kind kind, int64_t length) {
  thread_local const auto recent = std::make_unique<Recent<Plan>>();
  return recent->get(kind, length,
                     [&]() -> std::shared_ptr<Plan> { return make_plan(kind, length); });
}

std::shared_ptr<Line> roots_of_unity(int64_t n) {
  thread_local const auto recent = std::make_unique<Recent<Line>>();
  return recent->get(Kind::Forward, n, [n] {
    auto roots = std::make_shared<Line>(n);
    for (int64_t k = 0; k < n; ++k) (*roots)[k] = turn(-k, n);
    return roots;
  });
}

}  // namespace rushlight::fourier
