// The zip container of checkpoints and saved graphs, with ZIP64 for those past 4 GiB.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/storage.h"
#include "io/stream.h"

namespace rushlight::io {

// Where records start in the archives that we write, so that mapped tensors are aligned.
inline constexpr int64_t kRecordAlignment = 64;
// What is parsed takes many times its size in memory. So beyond the first bytes of an archive's
// pickles and text, they may expand only by this ratio, which real ones stay far below.
inline constexpr int64_t kMaxTextRatio = 100;
inline constexpr int64_t kFreeTextBytes = 16 << 20;

bool starts_as_zip(const Source& source);

struct ZipRecord {
  std::string name;
  int64_t size = 0;
  int64_t stored_size = 0;
  int64_t header_offset = 0;
  // Zero stands for a writer that computed none.
  uint32_t crc = 0;
  uint16_t method = 0;
  uint16_t flags = 0;
};

class ZipReader {
 public:
  explicit ZipReader(std::shared_ptr<Source> source);

  // By name, with forward slashes and without directories.
  const std::map<std::string, ZipRecord, std::less<>>& records() const { return records_; }
  const ZipRecord& record(std::string_view name) const;

  // For pickles and text, within kMaxTextRatio. Two threads may not call it at once.
  std::string read(std::string_view name) const;
  Ref<Storage> read_storage(std::string_view name) const;

  // From now on, read_storage gives stored, aligned records as windows on the mapped file. Their
  // checksums go unchecked, because that would read every page.
  void map_records(bool shared);

 private:
  int64_t data_offset(const ZipRecord& record) const;
  void read_into(const ZipRecord& record, char* into) const;

  std::shared_ptr<Source> source_;
  std::map<std::string, ZipRecord, std::less<>> records_;
  std::shared_ptr<char> mapped_;
  mutable std::set<const ZipRecord*> counted_;
  mutable int64_t excess_text_ = 0;
};

// It never seeks, so the sink may be a pipe.
class ZipWriter {
 public:
  explicit ZipWriter(Sink& sink, bool with_checksums = true)
      : sink_(sink), with_checksums_(with_checksums) {}

  // The first stores the bytes aligned, so that they can be mapped. The second is for text.
  void add(std::string_view name, std::string_view bytes);
  void add_deflated(std::string_view name, std::string_view bytes);
  // Writes the directory. The sink is still to be committed.
  void finish();

 private:
  void add_record(std::string_view name, std::string_view bytes, std::string_view stored,
                  uint16_t method);
  void put(std::string_view bytes);

  Sink& sink_;
  bool with_checksums_;
  int64_t position_ = 0;
  std::vector<ZipRecord> records_;
};

}  // namespace rushlight::io
