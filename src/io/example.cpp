#include "io/example.h"

#include <algorithm>

#include "io/protobuf.h"

namespace rushlight::io {
namespace {

using protobuf::Field;
using protobuf::Reader;
using protobuf::WireType;
using protobuf::Writer;

// Example.features, Features.feature and the `value` of each kind of list.
constexpr uint32_t kOnlyField = 1;
// Of an entry in the map.
constexpr uint32_t kKey = 1;
constexpr uint32_t kValue = 2;
// Of a Feature.
constexpr uint32_t kBytesList = 1;
constexpr uint32_t kFloatList = 2;
constexpr uint32_t kInt64List = 3;

using Parts = SmallVector<std::string_view, 2>;

// A message that appears several times is the merger of its parts.
template <class Visit>
void for_each_field(Span<std::string_view> parts, uint32_t number, const Visit& visit) {
  for (const std::string_view part : parts) {
    for (Reader reader(part); !reader.at_end();) {
      const Field field = reader.next();
      if (field.number == number) visit(field);
    }
  }
}

std::string_view contents_of(const Field& field) {
  check<ErrorKind::Value>(field.type == WireType::Bytes,
                          "field {} holds a number where a string or a message belongs",
                          field.number);
  return field.bytes;
}

// Numbers may come packed or one to a field.
Tensor floats_in(const Parts& lists) {
  int64_t size = 0;
  for_each_field(lists, kOnlyField, [&](const Field& field) {
    const bool fits = field.type == WireType::Fixed32 || field.type == WireType::Bytes;
    check<ErrorKind::Value>(fits && field.bytes.size() % sizeof(float) == 0,
                            "a list of floats holds something else");
    size += std::ssize(field.bytes);
  });
  Tensor floats = allocate({size / size_of(DType::Float32)}, {DType::Float32, Device()});
  char* next = floats.bytes();
  for_each_field(lists, kOnlyField, [&](const Field& field) {
    next = std::copy(field.bytes.begin(), field.bytes.end(), next);
  });
  return floats;
}

Tensor integers_in(const Parts& lists) {
  int64_t count = 0;
  for_each_field(lists, kOnlyField, [&](const Field& field) {
    const auto ends_number = [](char byte) { return static_cast<uint8_t>(byte) < 0x80; };
    count +=
        field.type == WireType::Varint ? 1 : std::ranges::count_if(contents_of(field), ends_number);
  });
  Tensor integers = allocate({count}, {DType::Int64, Device()});
  auto* next = integers.data<int64_t>();
  for_each_field(lists, kOnlyField, [&](const Field& field) {
    if (field.type == WireType::Varint) *next++ = static_cast<int64_t>(field.integer);
    for (Reader packed(field.bytes); !packed.at_end();) {
      const uint64_t value = packed.varint();
      *next++ = static_cast<int64_t>(value);
    }
  });
  return integers;
}

Feature parse_entry(std::string_view entry) {
  Feature feature;
  for_each_field(entry, kKey, [&](const Field& key) { feature.name = contents_of(key); });
  uint32_t kind = 0;
  Parts lists;
  for_each_field(entry, kValue, [&](const Field& value) {
    for (Reader reader(contents_of(value)); !reader.at_end();) {
      const Field list = reader.next();
      if (list.number > kInt64List) continue;
      if (list.number != kind) lists.clear();
      kind = list.number;
      lists.push_back(contents_of(list));
    }
  });
  if (kind == kFloatList) {
    feature.numbers = floats_in(lists);
  } else if (kind == kInt64List) {
    feature.numbers = integers_in(lists);
  } else {
    for_each_field(lists, kOnlyField,
                   [&](const Field& field) { feature.strings.push_back(contents_of(field)); });
  }
  return feature;
}

Writer serialize_feature(const Feature& feature) {
  const Tensor& numbers = feature.numbers;
  Writer list;
  if (!numbers.defined()) {
    for (const std::string_view text : feature.strings) list.bytes(kOnlyField, text);
    return Writer().message(kBytesList, list);
  }
  check(numbers.is_contiguous(), "the feature {} must be contiguous", feature.name);
  if (numbers.dtype() == DType::Float32) {
    list.bytes(kOnlyField, {numbers.bytes(), numbers.numel() * sizeof(float)});
    return Writer().message(kFloatList, list);
  }
  Writer packed;
  for (const int64_t value : Ints(numbers.data<int64_t>(), numbers.numel())) packed.varint(value);
  return Writer().message(kInt64List, list.message(kOnlyField, packed));
}

}  // namespace

std::vector<Feature> parse_example(std::string_view message) {
  std::vector<Feature> features;
  for_each_field(message, kOnlyField, [&](const Field& map) {
    for_each_field(contents_of(map), kOnlyField, [&](const Field& entry) {
      features.push_back(parse_entry(contents_of(entry)));
    });
  });
  return features;
}

std::string serialize_example(Span<Feature> features) {
  Writer map;
  for (const Feature& feature : features) {
    map.message(kOnlyField,
                Writer().bytes(kKey, feature.name).message(kValue, serialize_feature(feature)));
  }
  return Writer().message(kOnlyField, map).data();
}

}  // namespace rushlight::io
