#include <zlib.h>

#include <algorithm>
#include <initializer_list>

#include "core/threads.h"
#include "io/zip.h"
#include "io/zip_format.h"

namespace rushlight::io {
namespace {

using namespace zip;

// Version 4.5 of the format brought ZIP64.
constexpr int kVersion = 45;
constexpr int kPlainVersion = 20;
constexpr int kUtf8Names = 1 << 11;
// 1 January 1980, the earliest: equal contents give equal files.
constexpr int kDate = 0x21;
// "FB", the extra field that PyTorch pads with.
constexpr int kPaddingField = 0x4246;

struct Field {
  int64_t value;
  int width;
};

std::string packed(std::string_view signature, std::initializer_list<Field> fields) {
  std::string bytes(signature);
  for (const Field& field : fields) append_little_endian(bytes, field.value, field.width);
  return bytes;
}

Field narrow(int64_t value) { return {std::min(value, kFull32), 4}; }

// Holds those of the values that do not fit their own fields.
std::string zip64_field(std::initializer_list<int64_t> values) {
  std::string large;
  for (const int64_t value : values) {
    if (value >= kFull32) append_little_endian(large, value, 8);
  }
  return large.empty() ? "" : packed("", {{kZip64Field, 2}, {std::ssize(large), 2}}) + large;
}

// The fields that a record's header and its directory entry have in common.
std::string description(const ZipRecord& record, const std::string& extra) {
  const bool is_large = std::max(record.size, record.header_offset) >= kFull32;
  return packed("", {{is_large ? kVersion : kPlainVersion, 2},
                     {kUtf8Names, 2},
                     {record.method, 2},
                     {0, 2},
                     {kDate, 2},
                     {record.crc, 4},
                     narrow(record.stored_size),
                     narrow(record.size),
                     {std::ssize(record.name), 2},
                     {std::ssize(extra), 2}});
}

std::string local_header(const ZipRecord& record) {
  std::string extra = zip64_field({record.size, record.size});
  const int64_t unpadded =
      record.header_offset + kLocalHeaderSize + std::ssize(record.name) + std::ssize(extra) + 4;
  const int64_t padding =
      record.method == kStored ? round_up(unpadded, kRecordAlignment) - unpadded : 0;
  extra += packed("", {{kPaddingField, 2}, {padding, 2}}) + std::string(padding, '\0');
  return std::string(kLocalHeader) + description(record, extra) + record.name + extra;
}

std::string directory_entry(const ZipRecord& record) {
  const std::string extra = zip64_field({record.size, record.size, record.header_offset});
  // No comment, the first disk, and no attributes.
  const std::string place = packed("", {{0, 2}, {0, 2}, {0, 6}, narrow(record.header_offset)});
  return packed(kDirectoryEntry, {{kVersion, 2}}) + description(record, extra) + place +
         record.name + extra;
}

std::string end_records(int64_t count, std::string_view directory, int64_t offset) {
  const int64_t size = std::ssize(directory);
  // Readers look for the ZIP64 locator at a fixed distance from the end. Where the last entry's
  // bytes would pass for one, a real one takes that place.
  const bool mimics_locator = size >= kEnd64LocatorSize &&
                              directory.substr(size - kEnd64LocatorSize).starts_with(kEnd64Locator);
  std::string bytes;
  if (count >= kFull16 || size >= kFull32 || offset >= kFull32 || mimics_locator) {
    bytes = packed(kEnd64, {{kEnd64Size - 12, 8},
                            {kVersion, 2},
                            {kVersion, 2},
                            {0, 8},
                            {count, 8},
                            {count, 8},
                            {size, 8},
                            {offset, 8}});
    bytes += packed(kEnd64Locator, {{0, 4}, {offset + size, 8}, {1, 4}});
  }
  const Field short_count{std::min(count, kFull16), 2};
  return bytes +
         packed(kEnd, {{0, 4}, short_count, short_count, narrow(size), narrow(offset), {0, 2}});
}

}  // namespace

void ZipWriter::add(std::string_view name, std::string_view bytes) {
  add_record(name, bytes, bytes, kStored);
}

void ZipWriter::add_deflated(std::string_view name, std::string_view bytes) {
  // A record's stream lacks the header and the checksum that zlib puts around it.
  constexpr size_t kHeader = 2, kTrailer = 4;
  std::string wrapped(bytes.size(), '\0');
  uLongf size = wrapped.size();
  const bool shrinks =
      std::ssize(bytes) < kFull32 && compress2(reinterpret_cast<Bytef*>(wrapped.data()), &size,
                                               reinterpret_cast<const Bytef*>(bytes.data()),
                                               bytes.size(), Z_DEFAULT_COMPRESSION) == Z_OK;
  const size_t stream = size - kHeader - kTrailer;
  // What shrinks too well would count against the reader's limit.
  if (!shrinks || bytes.size() / kMaxTextRatio > stream) return add(name, bytes);
  add_record(name, bytes, {wrapped.data() + kHeader, stream}, kDeflated);
}

void ZipWriter::add_record(std::string_view name, std::string_view bytes, std::string_view stored,
                           uint16_t method) {
  check(std::ssize(name) < kFull16, "a record's name cannot have {} bytes", name.size());
  check(!name.ends_with('/'), "a record cannot be named {}, which is the name of a folder", name);
  ZipRecord& record = records_.emplace_back();
  record.name = name;
  record.size = std::ssize(bytes);
  record.stored_size = std::ssize(stored);
  record.method = method;
  record.header_offset = position_;
  record.crc = with_checksums_ ? checksum(bytes) : 0;
  put(local_header(record));
  put(stored);
}

void ZipWriter::finish() {
  std::string directory;
  for (const ZipRecord& record : records_) directory += directory_entry(record);
  put(directory + end_records(std::ssize(records_), directory, position_));
}

void ZipWriter::put(std::string_view bytes) {
  sink_.write(bytes);
  position_ += std::ssize(bytes);
}

}  // namespace rushlight::io
