#include "io/npy.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "ops/ops.h"

namespace rushlight::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kLongestHeader = 1 << 16;
constexpr int64_t kMostDimensions = 64;
constexpr int64_t kAlignment = 64;
// In the order of DType.
constexpr std::array<std::string_view, kDTypeCount> kCodes{"b1", "u1", "i1", "i2", "i4", "i8",
                                                           "f2", "",   "f4", "f8", "c8", "c16"};

template <class... Values>
void require(bool holds, const char* pattern, const Values&... values) {
  check<ErrorKind::Value>(holds, pattern, values...);
}

// The header is a Python dict of three entries.
class Header {
 public:
  explicit Header(std::string_view text) : rest_(text) {
    int seen = 0;
    expect("{");
    while (!take("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        require(!take("["), "it holds records, which a tensor cannot");
        description = string();
      } else if (key == "fortran_order") {
        is_fortran = take("True");
        if (!is_fortran) expect("False");
      } else {
        require(key == "shape", "its header has the unknown key '{}'", key);
        read_sizes();
      }
      seen |= key == "descr" ? 1 : key == "shape" ? 2 : 4;
      if (!take(",")) {
        expect("}");
        break;
      }
    }
    require(seen == 7, "its header lacks one of 'descr', 'fortran_order' and 'shape'");
  }

  std::string description;
  bool is_fortran = false;
  Dims sizes;

 private:
  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    require(take(token), "its header is damaged: expected {}", token);
  }

  std::string_view string() {
    const char quote = take("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const size_t end = rest_.find(quote);
    require(end != std::string_view::npos, "its header is damaged: a string does not end");
    const std::string_view text = rest_.substr(0, end);
    require(std::all_of(text.begin(), text.end(), [](char c) { return c >= ' ' && c <= '~'; }),
            "its header is damaged: a string is not plain text");
    rest_.remove_prefix(end + 1);
    return text;
  }

  void read_sizes() {
    sizes.clear();
    expect("(");
    while (!take(")")) {
      int64_t size = -1;
      const auto parsed = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      require(parsed.ec == std::errc() && size >= 0, "its header is damaged: expected a size");
      require(sizes.size() < kMostDimensions, "it has more than {} dimensions", kMostDimensions);
      sizes.push_back(size);
      rest_.remove_prefix(parsed.ptr - rest_.data());
      // Python 2 marked its long integers.
      take("L");
      if (!take(",")) return expect(")");
    }
  }

  std::string_view rest_;
};

// Unsigned integers are read as the signed ones of their width.
DType stored_dtype(std::string_view code) {
  require(!code.starts_with('O'), "it holds pickled objects, which are never loaded");
  const std::string wanted = code == "u2" || code == "u4" || code == "u8"
                                 ? format_text("i{}", code.substr(1))
                                 : std::string(code);
  const auto* found = std::find(kCodes.begin(), kCodes.end(), wanted);
  require(!code.empty() && found != kCodes.end(), "no tensor has its dtype, '{}'", code);
  return static_cast<DType>(found - kCodes.begin());
}

// The number of elements. As in NumPy, a size of zero does not excuse the others' overflow.
int64_t checked_count(Ints sizes, DType dtype) {
  int64_t span = size_of(dtype);
  for (const int64_t size : sizes) {
    require(!__builtin_mul_overflow(span, std::max<int64_t>(size, 1), &span),
            "its shape, {}, is too large", sizes);
  }
  return std::ranges::count(sizes, 0) > 0 ? 0 : span / size_of(dtype);
}

Tensor as_unsigned(const Tensor& stored) {
  if (stored.itemsize() < 8) {
    return bitwise_and(to(stored, DType::Int64), (int64_t{1} << (8 * stored.itemsize())) - 1);
  }
  require(stored.numel() == 0 || item(min(stored)).to<int64_t>() >= 0,
          "it holds a uint64 too large for int64");
  return stored;
}

}  // namespace

Tensor read_npy(const Source& source) {
  constexpr int64_t kPrefix = 8;
  if (source.size() < kPrefix + 2 || source.read(0, std::ssize(kMagic)) != kMagic) {
    fail<ErrorKind::Value>("it is no .npy file, but {}", describe_contents(source));
  }
  const uint64_t version = little_endian(source.read(std::ssize(kMagic), 1));
  require(version >= 1 && version <= 3, "it has version {} of the format, and the last known is 3",
          version);
  const int64_t width = version == 1 ? 2 : 4;
  require(source.size() >= kPrefix + width, "it ends inside its header");
  const auto length = static_cast<int64_t>(little_endian(source.read(kPrefix, width)));
  const int64_t start = kPrefix + width + length;
  require(length <= kLongestHeader, "its header of {} bytes is longer than the limit, {}", length,
          kLongestHeader);
  require(start <= source.size(), "it ends inside its header");
  Header header(source.read(kPrefix + width, length));

  std::string_view code = header.description;
  const bool is_big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  const DType dtype = stored_dtype(code);
  const bool is_widened = code.starts_with('u') && dtype != DType::UInt8;
  const int64_t bytes =
      checked_count(header.sizes, is_widened ? DType::Int64 : dtype) * size_of(dtype);
  require(bytes <= source.size() - start,
          "it is cut short: its shape {} needs {} bytes, and {} follow", header.sizes, bytes,
          source.size() - start);

  if (header.is_fortran) std::reverse(header.sizes.begin(), header.sizes.end());
  Tensor tensor = allocate(header.sizes, {dtype, DeviceType::CPU});
  char* data = bytes > 0 ? tensor.bytes() : nullptr;
  source.read(start, bytes, data);
  const int64_t unit = size_of(real_dtype(dtype));
  for (int64_t at = 0; is_big_endian && at < bytes; at += unit)
    std::reverse(data + at, data + at + unit);
  // Any other byte than 0 or 1 would be an invalid bool.
  for (int64_t at = 0; dtype == DType::Bool && at < bytes; ++at) data[at] = data[at] != 0 ? 1 : 0;
  if (is_widened) tensor = as_unsigned(tensor);
  return header.is_fortran ? contiguous(numpy_T(tensor)) : tensor;
}

Tensor read_npy(const std::string& path) {
  const std::shared_ptr<Source> source = open_file(path);
  try {
    return read_npy(*source);
  } catch (const Error& error) {
    throw Error(error.kind(), format_text("cannot read {}: {}", path, error.what()));
  }
}

void write_npy(const Tensor& tensor, Sink& sink) {
  require(!tensor.is_quantized() && !tensor.is_sparse() && !tensor.is_meta(),
          "a .npy file cannot hold a quantized, sparse or meta tensor");
  require(tensor.dim() <= kMostDimensions, "a .npy file has at most {} dimensions",
          kMostDimensions);
  const NoGrad no_grad;
  const DType dtype = tensor.dtype() == DType::BFloat16 ? DType::Float32 : tensor.dtype();
  const int64_t bytes = checked_count(tensor.sizes(), dtype) * size_of(dtype);
  const Tensor packed = contiguous(to(to(tensor, Device()), dtype));
  std::string shape;
  for (const int64_t size : tensor.sizes()) shape += format_text("{}, ", size);
  std::string header =
      "{" +
      format_text("'descr': '{}{}', 'fortran_order': False, 'shape': ({}), ",
                  size_of(dtype) == 1 ? '|' : '<', kCodes[static_cast<int>(dtype)], shape) +
      "}";
  std::string prefix(kMagic);
  append_little_endian(prefix, 1, 2);
  header.append(-(std::ssize(prefix) + 2 + std::ssize(header) + 1) & (kAlignment - 1), ' ')
      .push_back('\n');
  append_little_endian(prefix, header.size(), 2);
  sink.write(prefix + header);
  if (bytes > 0) sink.write({packed.bytes(), static_cast<size_t>(bytes)});
  sink.commit();
}

void write_npy(const Tensor& tensor, const std::string& path) {
  write_npy(tensor, *replace_file(path));
}

}  // namespace rushlight::io
