// TFRecord files: a run of records, each a length and some bytes with a checksum after either. The
// file as a whole may be compressed.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "io/stream.h"

namespace rushlight::io {

enum class Compression : uint8_t { None, Zlib, Gzip };

// From "", "ZLIB" or "GZIP", in either case.
Compression compression_named(std::string_view name);

class RecordReader {
 public:
  // `name` is for errors. Without a compression, the file's first bytes tell it. The reader runs at
  // most `buffer_size` bytes ahead, or one record if that is more.
  RecordReader(std::shared_ptr<Source> source, std::string name,
               std::optional<Compression> compression, int64_t buffer_size);
  ~RecordReader();

  // Nothing at the end. The bytes are valid until the next call. A damaged record raises, again
  // and again.
  std::optional<std::string_view> next();
  // Passes over a record, checking only its length. False at the end.
  bool skip();
  // The file and the offset of the record that was read last.
  std::string describe_place() const;

 private:
  class Inflater;

  std::optional<int64_t> read_size();
  // Buffers `count` bytes, or as many as are left, and tells how many that is.
  int64_t fill(int64_t count);
  int64_t read_more(char* into, int64_t room);
  void need(int64_t count);
  void consume(int64_t count);
  std::string_view buffered() const;
  [[noreturn]] void fail_here(const std::string& cause) const;

  std::shared_ptr<Source> source_;
  std::string name_;
  std::unique_ptr<Inflater> inflater_;
  int64_t step_;
  std::string buffer_;
  int64_t begin_ = 0;
  int64_t end_ = 0;
  // Of buffer_[begin_] and of the latest record, among the bytes as they are once decompressed.
  int64_t offset_ = 0;
  int64_t record_offset_ = 0;
};

class RecordWriter {
 public:
  RecordWriter(std::unique_ptr<Sink> sink, Compression compression);

  void write(std::string_view record);
  // Commits the sink, which a writer that is merely destroyed never does.
  void finish();

 private:
  void flush();

  std::unique_ptr<Sink> sink_;
  bool is_compressed_;
  std::string buffer_;
};

}  // namespace rushlight::io
