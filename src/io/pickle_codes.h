// Splits a pickle into instructions, checking each length against the bytes that remain.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/error.h"
#include "io/stream.h"

namespace rushlight::io {

enum class Code : uint8_t {
  Protocol = 0x80,
  Frame = 0x95,
  Stop = '.',
  Mark = '(',
  Pop = '0',
  PopMark = '1',
  Duplicate = '2',
  Get1 = 'h',
  Get4 = 'j',
  Put1 = 'q',
  Put4 = 'r',
  Memoize = 0x94,

  None = 'N',
  True = 0x88,
  False = 0x89,
  Unsigned1 = 'K',
  Unsigned2 = 'M',
  Signed4 = 'J',
  Long1 = 0x8a,
  Long4 = 0x8b,
  DecimalInt = 'I',
  DecimalLong = 'L',
  Float = 'G',
  Utf8Of1 = 0x8c,
  Utf8Of4 = 'X',
  Utf8Of8 = 0x8d,
  Bytes1 = 'C',
  Bytes4 = 'B',
  Bytes8 = 0x8e,
  ByteArray8 = 0x96,
  OldString1 = 'U',
  OldString4 = 'T',

  Tuple = 't',
  Tuple0 = ')',
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  EmptyList = ']',
  Append = 'a',
  Appends = 'e',
  EmptyDict = '}',
  SetItem = 's',
  SetItems = 'u',
  EmptySet = 0x8f,
  AddItems = 0x90,
  FrozenSet = 0x91,

  Global = 'c',
  StackGlobal = 0x93,
  Reduce = 'R',
  NewObject = 0x81,
  NewObjectWithKeywords = 0x92,
  Build = 'b',
  PersistentId = 'Q',
};

class Instructions {
 public:
  Instructions(const Source& source, int64_t offset) : source_(source), end_(offset) {}

  Code next();
  // These describe the latest instruction, and the view lasts until the next.
  std::string_view argument() const { return argument_; }
  int64_t start() const { return start_; }
  int64_t end() const { return end_; }
  // A Global's argument, in its two parts.
  std::string_view module() const { return argument_.substr(0, argument_.find('\n')); }
  std::string_view name() const { return argument_.substr(module().size() + 1); }

  template <class... Values>
  void expect(bool holds, const char* pattern, const Values&... values) const {
    if (holds) return;
    fail<ErrorKind::Unpickling>("cannot read the pickle at offset {}: {}", start_,
                                format_text(pattern, values...));
  }

 private:
  std::string_view peek(int64_t count);
  std::string_view take(uint64_t count);
  std::string_view take_lines(int count);
  std::string_view take_argument(Code code);

  const Source& source_;
  std::string window_;
  int64_t window_start_ = 0;
  int64_t start_ = 0;
  int64_t end_;
  std::string_view argument_;
};

}  // namespace rushlight::io
