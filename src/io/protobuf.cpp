#include "io/protobuf.h"

#include <bit>

#include "core/error.h"
#include "io/stream.h"

namespace rushlight::io::protobuf {

uint64_t Reader::varint() {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    check<ErrorKind::Value>(!rest_.empty(), "the message ends inside a number");
    const auto byte = static_cast<uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    value |= static_cast<uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  fail<ErrorKind::Value>("the message holds a number of more than ten bytes");
}

std::string_view Reader::take(uint64_t count) {
  if (count > rest_.size()) {
    fail<ErrorKind::Value>(
        "a field of {} bytes runs past the end of its message, which has {} left",
        std::to_string(count), rest_.size());
  }
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

Field Reader::next() {
  const uint64_t key = varint();
  check<ErrorKind::Value>(key >> 3 > 0 && key >> 32 == 0, "{} is not a valid field number",
                          key >> 3);
  Field field;
  field.number = static_cast<uint32_t>(key >> 3);
  field.type = static_cast<WireType>(key & 7);
  switch (field.type) {
    case WireType::Varint:
      field.integer = varint();
      return field;
    case WireType::Fixed64:
      field.bytes = take(8);
      return field;
    case WireType::Bytes:
      field.bytes = take(varint());
      return field;
    case WireType::Fixed32:
      field.bytes = take(4);
      return field;
  }
  fail<ErrorKind::Value>("field {} has the unsupported wire type {}", field.number, key & 7);
}

Writer& Writer::varint(uint64_t value) {
  for (; value >= 0x80; value >>= 7) data_ += static_cast<char>(value | 0x80);
  data_ += static_cast<char>(value);
  return *this;
}

Writer& Writer::key(uint32_t field, WireType type) {
  return varint(uint64_t{field} << 3 | static_cast<uint64_t>(type));
}

Writer& Writer::integer(uint32_t field, int64_t value) {
  return key(field, WireType::Varint).varint(static_cast<uint64_t>(value));
}

Writer& Writer::float32(uint32_t field, float value) {
  append_little_endian(key(field, WireType::Fixed32).data_, std::bit_cast<uint32_t>(value), 4);
  return *this;
}

Writer& Writer::float64(uint32_t field, double value) {
  append_little_endian(key(field, WireType::Fixed64).data_, std::bit_cast<uint64_t>(value), 8);
  return *this;
}

Writer& Writer::header(uint32_t field, uint64_t size) {
  return key(field, WireType::Bytes).varint(size);
}

Writer& Writer::bytes(uint32_t field, std::string_view value) {
  header(field, value.size()).data_ += value;
  return *this;
}

}  // namespace rushlight::io::protobuf
