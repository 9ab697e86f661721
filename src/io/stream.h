// Where the bytes of a file come from and go to: a path, memory, or a host's own file object.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace rushlight::io {

class Source {
 public:
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  int64_t size() const { return size_; }
  // These raise, before they allocate, unless the whole range lies inside the source.
  void check_range(int64_t offset, int64_t count) const;
  void read(int64_t offset, int64_t count, char* into) const;
  std::string read(int64_t offset, int64_t count) const;

  // Whether several threads may read at once.
  virtual bool is_concurrent() const { return false; }
  // All the bytes as writable memory, or null if this source cannot be mapped. Writes reach the
  // file only if `shared`.
  virtual std::shared_ptr<char> map(bool /*shared*/) const { return nullptr; }

 protected:
  explicit Source(int64_t size) : size_(size) {}

 private:
  virtual void read_unchecked(int64_t offset, int64_t count, char* into) const = 0;

  int64_t size_;
};

std::shared_ptr<Source> open_file(const std::string& path);
// Keeps a duplicate of the descriptor, which must be that of a regular file.
std::shared_ptr<Source> open_descriptor(int descriptor);
// Borrows the bytes.
std::shared_ptr<Source> open_memory(std::string_view bytes);

class Sink {
 public:
  Sink() = default;
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  virtual void write(std::string_view bytes) = 0;
  // Called once, after the last write.
  virtual void commit() {}
};

// Writes beside `path` and renames on commit, so that a failure leaves the old file whole. It
// follows links and keeps the old file's permissions. A pipe or a device is written directly.
std::unique_ptr<Sink> replace_file(const std::string& path);

// An unsigned little-endian integer of up to eight bytes.
uint64_t little_endian(std::string_view bytes);
void append_little_endian(std::string& bytes, uint64_t value, int width);

// What a file of an unexpected kind looks like, as in "a Git LFS pointer: run `git lfs pull`".
std::string describe_contents(const Source& source);

}  // namespace rushlight::io
