#include <zlib.h>

#include <algorithm>
#include <utility>

#include "core/threads.h"
#include "io/limits.h"
#include "io/zip.h"
#include "io/zip_format.h"

namespace rushlight::io {
namespace {

using namespace zip;

constexpr int kEncrypted = 1;
// What the widest element needs.
constexpr int64_t kLeastAlignment = 16;

// Reads the consecutive fields of a structure, and never past its end.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : rest_(bytes) {}

  int64_t remaining() const { return std::ssize(rest_); }
  std::string_view take(int64_t count) {
    check(count <= remaining(), "the zip archive is corrupt: its directory ends inside an entry");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  int64_t number(int width) {
    const auto value = static_cast<int64_t>(little_endian(take(width)));
    check(value >= 0, "the zip archive is corrupt: its directory has a size or offset past 2^63");
    return value;
  }

 private:
  std::string_view rest_;
};

struct Directory {
  int64_t count;
  int64_t size;
  int64_t offset;
};

int64_t find_end_record(const Source& source) {
  // Only a comment may follow it.
  const int64_t length = std::min(source.size(), kEndSize + kFull16);
  const std::string tail = source.read(source.size() - length, length);
  const size_t found = length < kEndSize ? std::string::npos : tail.rfind(kEnd, length - kEndSize);
  check(found != std::string::npos,
        "the file starts as a zip archive, but the directory at its end is missing: it is "
        "truncated at {} bytes, as by an unfinished download or save",
        source.size());
  return source.size() - length + static_cast<int64_t>(found);
}

Directory find_directory(const Source& source) {
  const int64_t end = find_end_record(source);
  const int64_t locator = end - kEnd64LocatorSize;
  if (locator >= 0 && source.read(locator, 4) == kEnd64Locator) {
    const std::string bytes =
        source.read(Fields(source.read(locator + 8, 8)).number(8), kEnd64Size);
    Fields fields(bytes);
    check(fields.take(32).starts_with(kEnd64),
          "the zip archive is corrupt: its ZIP64 directory is not where it should be");
    return {fields.number(8), fields.number(8), fields.number(8)};
  }
  const std::string bytes = source.read(end, kEndSize);
  Fields fields(bytes);
  fields.take(10);
  return {fields.number(2), fields.number(4), fields.number(4)};
}

void read_zip64_field(Fields extra, ZipRecord& record) {
  while (extra.remaining() >= 4) {
    const int64_t kind = extra.number(2);
    Fields values(extra.take(extra.number(2)));
    if (kind != kZip64Field) continue;
    for (int64_t* value : {&record.size, &record.stored_size, &record.header_offset}) {
      if (*value == kFull32) *value = values.number(8);
    }
  }
}

ZipRecord read_entry(Fields& fields) {
  check(fields.take(8).starts_with(kDirectoryEntry),
        "the zip archive is corrupt: its directory is not where it should be, as after a transfer "
        "in text mode");
  ZipRecord record;
  record.flags = fields.number(2);
  record.method = fields.number(2);
  fields.take(4);
  record.crc = fields.number(4);
  record.stored_size = fields.number(4);
  record.size = fields.number(4);
  const int64_t name_length = fields.number(2);
  const int64_t extra_length = fields.number(2);
  const int64_t comment_length = fields.number(2);
  fields.take(8);
  record.header_offset = fields.number(4);
  record.name = fields.take(name_length);
  // Some Windows tools separate folders with backslashes. After a slash, one is part of a name.
  std::replace(record.name.begin(), std::ranges::find(record.name, '/'), '\\', '/');
  read_zip64_field(Fields(fields.take(extra_length)), record);
  fields.take(comment_length);
  return record;
}

void check_readable(const ZipRecord& record) {
  check((record.flags & kEncrypted) == 0, "the record {} is encrypted", record.name);
  check(record.method == kStored || record.method == kDeflated,
        "the record {} is compressed by zip method {}, but only deflate is supported", record.name,
        record.method);
  check(record.method == kStored ? record.size == record.stored_size
                                 : record.size / kMaxDeflateRatio <= record.stored_size,
        "the record {} is corrupt: {} stored bytes cannot hold the {} that it claims", record.name,
        record.stored_size, record.size);
}

void inflate_into(const Source& source, int64_t offset, const ZipRecord& record, char* into) {
  constexpr int64_t kInputStep = 256 << 10;
  constexpr int64_t kOutputStep = 64 << 20;
  z_stream stream{};
  check<ErrorKind::OutOfMemory>(inflateInit2(&stream, -MAX_WBITS) == Z_OK, "cannot start zlib");
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
  std::string input;
  int status = Z_OK;
  while (status == Z_OK) {
    const auto consumed = static_cast<int64_t>(stream.total_in);
    const auto produced = static_cast<int64_t>(stream.total_out);
    if (stream.avail_in == 0) {
      input = source.read(offset + consumed, std::min(kInputStep, record.stored_size - consumed));
      stream.next_in = reinterpret_cast<Bytef*>(input.data());
      stream.avail_in = input.size();
    }
    stream.next_out = reinterpret_cast<Bytef*>(into + produced);
    stream.avail_out = std::min(kOutputStep, record.size - produced);
    status = inflate(&stream, Z_NO_FLUSH);
    poll_interrupt();
  }
  check(status == Z_STREAM_END && std::cmp_equal(stream.total_out, record.size),
        "the record {} is corrupt: it does not decompress to the {} bytes that it claims",
        record.name, record.size);
}

}  // namespace

bool starts_as_zip(const Source& source) {
  if (source.size() < 4) return false;
  const std::string start = source.read(0, 4);
  return start == kLocalHeader || start == kEnd;
}

ZipReader::ZipReader(std::shared_ptr<Source> source) : source_(std::move(source)) {
  const Directory directory = find_directory(*source_);
  const std::string entries = source_->read(directory.offset, directory.size);
  Fields fields(entries);
  // Records may not share bytes, so an archive expands no more than one record can.
  int64_t unclaimed = source_->size();
  for (int64_t i = 0; i < directory.count; ++i) {
    const ZipRecord entry = read_entry(fields);
    check(entry.stored_size <= unclaimed,
          "the zip archive is corrupt: with {}, its records claim more than its {} bytes",
          entry.name, source_->size());
    unclaimed -= entry.stored_size;
    if (entry.name.ends_with('/')) continue;
    check(records_.emplace(entry.name, entry).second,
          "the zip archive is ambiguous: it has two records named {}", entry.name);
  }
}

const ZipRecord& ZipReader::record(std::string_view name) const {
  const auto found = records_.find(name);
  check(found != records_.end(), "the zip archive lacks the record {}", name);
  check_readable(found->second);
  return found->second;
}

int64_t ZipReader::data_offset(const ZipRecord& record) const {
  const std::string header = source_->read(record.header_offset, kLocalHeaderSize);
  Fields fields(header);
  check(fields.take(26).starts_with(kLocalHeader),
        "the record {} is corrupt: there is no header at offset {}", record.name,
        record.header_offset);
  const int64_t name_length = fields.number(2);
  const int64_t offset = record.header_offset + kLocalHeaderSize + name_length + fields.number(2);
  source_->check_range(offset, record.stored_size);
  return offset;
}

void ZipReader::read_into(const ZipRecord& record, char* into) const {
  const int64_t offset = data_offset(record);
  if (record.size == 0) return;
  const auto read_part = [&](int64_t start, int64_t count) {
    source_->read(offset + start, count, into + start);
  };
  const FunctionRef<void(int64_t, int64_t)> fill(read_part);
  const bool fills_blocks = record.method == kStored && record.crc != 0 && source_->is_concurrent();
  if (record.method == kDeflated) {
    inflate_into(*source_, offset, record, into);
  } else if (!fills_blocks) {
    read_part(0, record.size);
  }
  if (record.crc == 0) return;
  const uint32_t crc =
      checksum(std::string_view(into, record.size), fills_blocks ? &fill : nullptr);
  check(crc == record.crc, "the record {} is corrupt: its CRC-32 is {}, but should be {}",
        record.name, crc, record.crc);
}

std::string ZipReader::read(std::string_view name) const {
  const ZipRecord& found = record(name);
  if (found.size / kMaxTextRatio > found.stored_size && !counted_.contains(&found)) {
    check(found.size <= kFreeTextBytes - excess_text_,
          "the record {} expands from {} bytes to {}, but an archive may hold only {} bytes of "
          "pickles and text that expand more than {} times: zip it again without compression",
          found.name, found.stored_size, found.size, kFreeTextBytes, kMaxTextRatio);
    excess_text_ += found.size;
    counted_.insert(&found);
  }
  std::string bytes(found.size, '\0');
  read_into(found, bytes.data());
  return bytes;
}

Ref<Storage> ZipReader::read_storage(std::string_view name) const {
  const ZipRecord& found = record(name);
  if (mapped_ && found.method == kStored && found.size > 0) {
    const int64_t offset = data_offset(found);
    if (offset % kLeastAlignment == 0) {
      return make_ref<Storage>(mapped_.get() + offset, found.size, mapped_);
    }
  }
  Ref<Storage> storage = make_ref<Storage>(found.size, Device());
  read_into(found, storage->data());
  return storage;
}

void ZipReader::map_records(bool shared) {
  mapped_ = source_->map(shared);
  check<ErrorKind::Value>(mapped_ != nullptr, "only a regular file can be mapped into memory");
}

}  // namespace rushlight::io
