#include "io/tfrecord.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "core/threads.h"
#include "io/crc32c.h"
#include "io/limits.h"

namespace rushlight::io {
namespace {

constexpr int64_t kLengthSize = 8;
constexpr int64_t kChecksumSize = 4;
constexpr int64_t kHeaderSize = kLengthSize + kChecksumSize;
// A piece of this size is still in the cache when it is summed and copied.
constexpr int64_t kCacheStep = 256 << 10;
// zlib counts in 32 bits.
constexpr int64_t kMaxZlibStep = 1 << 30;
// A record is held in memory whole. This is the most that a protocol buffer can be.
constexpr uint64_t kMaxCompressedRecord = (uint64_t{1} << 31) - 1;

constexpr std::array<std::string_view, 3> kCompressionNames{"", "ZLIB", "GZIP"};

std::string_view name_of(Compression compression) {
  return kCompressionNames[static_cast<size_t>(compression)];
}

int window_bits(Compression compression) {
  return compression == Compression::Gzip ? MAX_WBITS + 16 : MAX_WBITS;
}

uint32_t masked_checksum(std::string_view bytes) {
  return std::rotr(crc32c(bytes), 15) + 0xa282ead8;
}

bool is_intact(std::string_view bytes_and_checksum) {
  const size_t size = bytes_and_checksum.size() - kChecksumSize;
  return masked_checksum(bytes_and_checksum.substr(0, size)) ==
         little_endian(bytes_and_checksum.substr(size));
}

// Nothing if the first bytes fit none.
std::optional<Compression> compression_of(const Source& source) {
  const std::string start = source.read(0, std::min(source.size(), kHeaderSize));
  // A length can begin like a compressed stream, so its checksum has the first word.
  if (start.size() == kHeaderSize && is_intact(start)) return Compression::None;
  if (start.starts_with("\x1f\x8b\x08")) return Compression::Gzip;
  if (start.size() < 2) return std::nullopt;
  const int header = static_cast<uint8_t>(start[0]) << 8 | static_cast<uint8_t>(start[1]);
  if ((header & 0x8f00) == Z_DEFLATED << 8 && header % 31 == 0) return Compression::Zlib;
  return std::nullopt;
}

Compression choose_compression(const Source& source, const std::string& name,
                               std::optional<Compression> stated) {
  if (source.size() == 0) return Compression::None;
  const std::optional<Compression> found = compression_of(source);
  if (!stated || *stated == found.value_or(Compression::None)) {
    return found.value_or(Compression::None);
  }
  if (!found) {
    fail("{} is not compressed with {}: it is {}", name, name_of(*stated),
         describe_contents(source));
  }
  fail(R"({} is {}{}, but was opened with compression="{}": pass compression="{}")", name,
       *found == Compression::None ? "not compressed" : "compressed with ", name_of(*found),
       name_of(*stated), name_of(*found));
}

class DeflatingSink final : public Sink {
 public:
  DeflatingSink(std::unique_ptr<Sink> sink, Compression compression)
      : sink_(std::move(sink)), output_(kCacheStep, '\0') {
    check<ErrorKind::OutOfMemory>(
        deflateInit2(&stream_, Z_DEFAULT_COMPRESSION, Z_DEFLATED, window_bits(compression),
                     MAX_MEM_LEVEL - 1, Z_DEFAULT_STRATEGY) == Z_OK,
        "zlib cannot start compressing");
  }
  ~DeflatingSink() override { deflateEnd(&stream_); }

  void write(std::string_view bytes) override {
    for (size_t done = 0; done < bytes.size(); done += kMaxZlibStep) {
      put(bytes.substr(done, kMaxZlibStep), Z_NO_FLUSH);
    }
  }

  void commit() override {
    put({}, Z_FINISH);
    sink_->commit();
  }

 private:
  void put(std::string_view bytes, int flush) {
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
    stream_.avail_in = static_cast<uInt>(bytes.size());
    do {
      stream_.next_out = reinterpret_cast<Bytef*>(output_.data());
      stream_.avail_out = kCacheStep;
      deflate(&stream_, flush);
      sink_->write(std::string_view(output_).substr(0, kCacheStep - stream_.avail_out));
    } while (stream_.avail_out == 0);
  }

  std::unique_ptr<Sink> sink_;
  std::string output_;
  z_stream stream_{};
};

}  // namespace

Compression compression_named(std::string_view name) {
  std::string upper(name);
  for (char& c : upper) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  const auto* found = std::find(kCompressionNames.begin(), kCompressionNames.end(), upper);
  check<ErrorKind::Value>(found != kCompressionNames.end(),
                          R"(compression must be "", "ZLIB" or "GZIP", not "{}")", name);
  return static_cast<Compression>(found - kCompressionNames.begin());
}

// Reads one compressed stream after another, as `cat` joins them.
class RecordReader::Inflater {
 public:
  Inflater(const RecordReader& reader, Compression compression)
      : reader_(reader), source_(*reader.source_) {
    check<ErrorKind::OutOfMemory>(inflateInit2(&stream_, window_bits(compression)) == Z_OK,
                                  "zlib cannot start decompressing");
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  // Zero at the end. The bytes before a fault are given first, so that the right record is blamed.
  int64_t read(char* into, int64_t room) {
    const auto wanted = static_cast<uInt>(std::min(room, kMaxZlibStep));
    stream_.next_out = reinterpret_cast<Bytef*>(into);
    stream_.avail_out = wanted;
    while (stream_.avail_out == wanted) {
      poll_interrupt();
      if (stream_.avail_in == 0) refill();
      if (status_ == Z_STREAM_END) {
        if (stream_.avail_in == 0) return 0;
        inflateReset(&stream_);
      } else if (status_ == Z_BUF_ERROR && stream_.avail_in == 0) {
        reader_.fail_here("is truncated: the file ends inside its compressed stream");
      } else if (status_ != Z_OK && status_ != Z_BUF_ERROR) {
        reader_.fail_here(
            format_text("is corrupt: decompressing failed by byte {} of the file ({})",
                        position_ - stream_.avail_in, stream_.msg ? stream_.msg : zError(status_)));
      }
      status_ = inflate(&stream_, Z_NO_FLUSH);
    }
    return wanted - stream_.avail_out;
  }

 private:
  void refill() {
    input_.resize(std::min({reader_.step_, kMaxZlibStep, source_.size() - position_}));
    source_.read(position_, std::ssize(input_), input_.data());
    position_ += std::ssize(input_);
    stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
    stream_.avail_in = static_cast<uInt>(input_.size());
  }

  const RecordReader& reader_;
  const Source& source_;
  std::string input_;
  int64_t position_ = 0;
  z_stream stream_{};
  int status_ = Z_OK;
};

RecordReader::RecordReader(std::shared_ptr<Source> source, std::string name,
                           std::optional<Compression> compression, int64_t buffer_size)
    : source_(std::move(source)),
      name_(std::move(name)),
      step_(source_->is_concurrent() ? std::min(buffer_size, kCacheStep) : buffer_size) {
  check<ErrorKind::Value>(buffer_size > 0, "buffer_size must be positive, not {}", buffer_size);
  const Compression chosen = choose_compression(*source_, name_, compression);
  if (chosen != Compression::None) inflater_ = std::make_unique<Inflater>(*this, chosen);
  step_ = std::min(step_, std::max(source_->size(), kCacheStep));
}

RecordReader::~RecordReader() = default;

std::string RecordReader::describe_place() const {
  return format_text("{}: the record at offset {}{}", name_, record_offset_,
                     inflater_ ? " of the decompressed data" : "");
}

void RecordReader::fail_here(const std::string& cause) const {
  fail("{} {}", describe_place(), cause);
}

std::string_view RecordReader::buffered() const {
  return std::string_view(buffer_).substr(begin_, end_ - begin_);
}

int64_t RecordReader::read_more(char* into, int64_t room) {
  if (inflater_) return inflater_->read(into, room);
  const int64_t position = offset_ + end_ - begin_;
  const int64_t count = std::min(room, source_->size() - position);
  source_->read(position, count, into);
  return count;
}

int64_t RecordReader::fill(int64_t count) {
  if (end_ - begin_ >= count) return count;
  std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  while (end_ < count) {
    // In a compressed file a length is only a claim, so memory grows as the bytes really arrive.
    const int64_t size = std::max(step_, inflater_ ? std::min(count, 2 * end_) : count);
    if (size > std::ssize(buffer_)) buffer_.resize(size);
    const int64_t added = read_more(buffer_.data() + end_, size - end_);
    if (added == 0) return end_;
    end_ += added;
  }
  return count;
}

void RecordReader::need(int64_t count) {
  const int64_t found = fill(count);
  if (found < count) {
    fail_here(format_text("is truncated: it takes {} bytes, but only {} are left", count, found));
  }
}

// It may pass the end of the buffer only in a file that is not compressed.
void RecordReader::consume(int64_t count) {
  begin_ = std::min(begin_ + count, end_);
  offset_ += count;
}

// The whole record's size, with its header and last checksum.
std::optional<int64_t> RecordReader::read_size() {
  record_offset_ = offset_;
  if (fill(1) == 0) return std::nullopt;
  const auto hint = [&] {
    return offset_ > 0 || inflater_ ? std::string()
                                    : format_text(". If this is not a TFRecord file: it is {}",
                                                  describe_contents(*source_));
  };
  if (fill(kHeaderSize) < kHeaderSize) fail_here("is truncated inside its header" + hint());
  const uint64_t length = little_endian(buffered().substr(0, kLengthSize));
  if (!is_intact(buffered().substr(0, kHeaderSize))) {
    fail_here("is corrupt: the checksum of its length does not match" + hint());
  }
  const int64_t most = inflater_ ? checked_mul(source_->size(), kMaxDeflateRatio)
                                 : source_->size() - offset_ - kHeaderSize - kChecksumSize;
  if (most < 0 || length > static_cast<uint64_t>(most)) {
    fail_here(format_text("is truncated: its length is {} bytes, but the file has room for {}",
                          std::to_string(length), std::max<int64_t>(most, 0)));
  }
  if (inflater_ && length > kMaxCompressedRecord) {
    fail_here(format_text("has {} bytes, but the limit in a compressed file is {}: decompress it",
                          length, kMaxCompressedRecord));
  }
  return kHeaderSize + static_cast<int64_t>(length) + kChecksumSize;
}

std::optional<std::string_view> RecordReader::next() {
  const std::optional<int64_t> size = read_size();
  if (!size) return std::nullopt;
  need(*size);
  const std::string_view body = buffered().substr(kHeaderSize, *size - kHeaderSize);
  if (!is_intact(body)) fail_here("is corrupt: the checksum of its data does not match");
  consume(*size);
  return body.substr(0, body.size() - kChecksumSize);
}

bool RecordReader::skip() {
  const std::optional<int64_t> size = read_size();
  if (!size) return false;
  if (inflater_) need(*size);
  consume(*size);
  return true;
}

RecordWriter::RecordWriter(std::unique_ptr<Sink> sink, Compression compression)
    : sink_(std::move(sink)), is_compressed_(compression != Compression::None) {
  if (is_compressed_) {
    sink_ = std::make_unique<DeflatingSink>(std::move(sink_), compression);
  }
}

void RecordWriter::flush() {
  sink_->write(buffer_);
  buffer_.clear();
}

void RecordWriter::write(std::string_view record) {
  check<ErrorKind::Value>(!is_compressed_ || record.size() <= kMaxCompressedRecord,
                          "a record of {} bytes is past the limit in a compressed file, {}",
                          record.size(), kMaxCompressedRecord);
  append_little_endian(buffer_, record.size(), kLengthSize);
  const std::string_view length = std::string_view(buffer_).substr(buffer_.size() - kLengthSize);
  append_little_endian(buffer_, masked_checksum(length), kChecksumSize);
  if (record.size() < kCacheStep) {
    buffer_ += record;
  } else {
    flush();
    sink_->write(record);
  }
  append_little_endian(buffer_, masked_checksum(record), kChecksumSize);
  if (buffer_.size() >= kCacheStep) flush();
}

void RecordWriter::finish() {
  flush();
  sink_->commit();
}

}  // namespace rushlight::io
