// The wire format of Protocol Buffers. What the fields mean is left to the caller.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rushlight::io::protobuf {

enum class WireType : uint8_t { Varint = 0, Fixed64 = 1, Bytes = 2, Fixed32 = 5 };

struct Field {
  uint32_t number = 0;
  WireType type = WireType::Varint;
  // Of a varint.
  uint64_t integer = 0;
  // Of the other types: a string, a nested message, packed numbers or one little-endian number.
  std::string_view bytes;

  bool is(uint32_t wanted, WireType wanted_type) const {
    return number == wanted && type == wanted_type;
  }
};

// Borrows the message. Raises ValueError for one that is malformed.
class Reader {
 public:
  explicit Reader(std::string_view message) : rest_(message) {}

  bool at_end() const { return rest_.empty(); }
  Field next();
  // For the contents of a packed field.
  uint64_t varint();

 private:
  std::string_view take(uint64_t count);

  std::string_view rest_;
};

class Writer {
 public:
  // For int32, int64, bool and enum fields.
  Writer& integer(uint32_t field, int64_t value);
  Writer& float32(uint32_t field, float value);
  Writer& float64(uint32_t field, double value);
  // For strings too, and for packed floats.
  Writer& bytes(uint32_t field, std::string_view value);
  Writer& message(uint32_t field, const Writer& nested) { return bytes(field, nested.data()); }
  // A bare value. A message of these is the contents of a packed field.
  Writer& varint(uint64_t value);
  // Starts a field whose `size` bytes the caller writes after these, and so need not copy.
  Writer& header(uint32_t field, uint64_t size);

  const std::string& data() const { return data_; }

 private:
  Writer& key(uint32_t field, WireType type);

  std::string data_;
};

}  // namespace rushlight::io::protobuf
