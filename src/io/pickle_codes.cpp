#include "io/pickle_codes.h"

#include <algorithm>

namespace rushlight::io {
namespace {

constexpr int64_t kWindow = 64 << 10;
// Lines hold only names and numbers.
constexpr int64_t kLongestLines = 4096;

}  // namespace

Code Instructions::next() {
  start_ = end_;
  const auto code = static_cast<Code>(take(1)[0]);
  argument_ = take_argument(code);
  return code;
}

std::string_view Instructions::peek(int64_t count) {
  if (end_ + count > window_start_ + std::ssize(window_)) {
    window_ = source_.read(end_, std::min(std::max(count, kWindow), source_.size() - end_));
    window_start_ = end_;
  }
  return std::string_view(window_).substr(end_ - window_start_, count);
}

std::string_view Instructions::take(uint64_t count) {
  const int64_t remaining = std::max<int64_t>(source_.size() - end_, 0);
  expect(count <= static_cast<uint64_t>(remaining),
         "it is truncated or corrupt, since {} more bytes are needed and {} remain",
         std::min<uint64_t>(count, INT64_MAX), remaining);
  const std::string_view bytes = peek(static_cast<int64_t>(count));
  end_ += std::ssize(bytes);
  return bytes;
}

std::string_view Instructions::take_lines(int count) {
  const std::string_view ahead = peek(std::min(kLongestLines, source_.size() - end_));
  size_t length = 0;
  for (int line = 0; line < count; ++line) {
    length = ahead.find('\n', length) + 1;
    expect(length > 0, "it is truncated or corrupt, since a line has no end");
  }
  return take(length).substr(0, length - 1);
}

std::string_view Instructions::take_argument(Code code) {
  switch (code) {
    case Code::Protocol:
    case Code::Get1:
    case Code::Put1:
    case Code::Unsigned1:
      return take(1);
    case Code::Unsigned2:
      return take(2);
    case Code::Get4:
    case Code::Put4:
    case Code::Signed4:
      return take(4);
    case Code::Frame:
    case Code::Float:
      return take(8);
    case Code::Long1:
    case Code::Utf8Of1:
    case Code::Bytes1:
    case Code::OldString1:
      return take(little_endian(take(1)));
    case Code::Long4:
    case Code::Utf8Of4:
    case Code::Bytes4:
    case Code::OldString4:
      return take(little_endian(take(4)));
    case Code::Utf8Of8:
    case Code::Bytes8:
    case Code::ByteArray8:
      return take(little_endian(take(8)));
    case Code::DecimalInt:
    case Code::DecimalLong:
      return take_lines(1);
    case Code::Global:
      return take_lines(2);
    default:
      return {};
  }
}

}  // namespace rushlight::io
