// Reads a TFRecord file. The first byte says how, and whether to mend and compress the rest first.
#include <zlib.h>

#include <bit>
#include <vector>

#include "harness.h"
#include "io/crc32c.h"
#include "io/tfrecord.h"

namespace rushlight::fuzzing {
namespace {

constexpr size_t kLength = 8, kChecksum = 4;

// False if the file ends too soon.
bool mend_checksum(std::string& file, size_t start, uint64_t count) {
  if (count > file.size() || start + count + kChecksum > file.size()) return false;
  std::string sum;
  const uint32_t crc = io::crc32c(std::string_view(file).substr(start, count));
  io::append_little_endian(sum, std::rotr(crc, 15) + 0xa282ead8, kChecksum);
  file.replace(start + count, kChecksum, sum);
  return true;
}

void mend(std::string& file) {
  for (size_t at = 0; mend_checksum(file, at, kLength);) {
    const uint64_t length = io::little_endian(std::string_view(file).substr(at, kLength));
    at += kLength + kChecksum;
    if (!mend_checksum(file, at, length)) return;
    at += length + kChecksum;
  }
}

std::string compressed(const std::string& file) {
  std::string stream(compressBound(file.size()), '\0');
  uLongf size = stream.size();
  compress2(reinterpret_cast<Bytef*>(stream.data()), &size,
            reinterpret_cast<const Bytef*>(file.data()), file.size(), Z_BEST_SPEED);
  return stream.substr(0, size);
}

// Those before the first error.
std::vector<std::string> records_in(const std::string& file, std::optional<io::Compression> stated,
                                    int64_t buffer_size) {
  std::vector<std::string> records;
  is_accepted([&] {
    io::RecordReader reader(io::open_memory(file), "input", stated, buffer_size);
    const auto read_all = [&] {
      while (const std::optional<std::string_view> record = reader.next()) {
        records.emplace_back(*record);
      }
    };
    if (!is_accepted(read_all)) require(!is_accepted(read_all), "a damaged record raises again");
  });
  return records;
}

}  // namespace

void fuzz(std::string_view input) {
  if (input.empty()) return;
  const auto choices = static_cast<uint8_t>(input[0]);
  std::string file(input.substr(1));
  if (choices & 1) mend(file);
  if (choices & 2) file = compressed(file);
  std::optional<io::Compression> stated;
  if (const int kind = choices >> 2 & 3; kind > 0) stated = static_cast<io::Compression>(kind - 1);
  const int64_t buffer_size = int64_t{1} << (choices >> 4);

  const std::vector<std::string> records = records_in(file, stated, buffer_size);
  require(records == records_in(file, stated, 1 << 16), "the buffer's size changes no record");
  size_t skipped = 0;
  is_accepted([&] {
    io::RecordReader reader(io::open_memory(file), "input", stated, buffer_size);
    while (reader.skip()) ++skipped;
  });
  require(skipped >= records.size(), "what can be read can be skipped");
}

}  // namespace rushlight::fuzzing
