#include "io/stream.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstring>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "core/fork_gate.h"
#include "core/threads.h"

namespace rushlight::io {
namespace {

// Between two of these, Ctrl-C is noticed.
constexpr size_t kWriteStep = size_t{64} << 20;
constexpr int kMaxLinks = 40;

std::string last_error() { return std::strerror(errno); }

// Makes a system call that may take long. Meanwhile the host's other threads run, as one of them
// may be at the far end of a pipe. It is made again after a signal, unless that was Ctrl-C.
int64_t waiting_for(FunctionRef<int64_t()> call) {
  while (true) {
    int64_t result = 0;
    int error = 0;
    run_ranges(1, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
      result = call();
      error = errno;
    });
    poll_interrupt();
    errno = error;
    if (result >= 0 || error != EINTR) return result;
  }
}

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

class FileSource final : public Source {
 public:
  FileSource(Descriptor file, int64_t size) : Source(size), file_(std::move(file)) {}

  bool is_concurrent() const override { return true; }

  std::shared_ptr<char> map(bool shared) const override {
    const int sharing = shared ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE;
    void* start = ::mmap(nullptr, size(), PROT_READ | PROT_WRITE, sharing, file_.get(), 0);
    if (start == MAP_FAILED) fail("cannot map a file of {} bytes: {}", size(), last_error());
    return {static_cast<char*>(start), [length = size()](char* at) { ::munmap(at, length); }};
  }

 private:
  void read_unchecked(int64_t offset, int64_t count, char* into) const override {
    for (int64_t done = 0; done < count;) {
      const ssize_t got = ::pread(file_.get(), into + done, count - done, offset + done);
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) fail<ErrorKind::OS>("cannot read at offset {}: {}", offset + done, last_error());
      check(got > 0, "the file shrank to {} bytes while it was being read", offset + done);
      done += got;
    }
  }

  Descriptor file_;
};

class MemorySource final : public Source {
 public:
  explicit MemorySource(std::string_view bytes) : Source(std::ssize(bytes)), bytes_(bytes) {}

  bool is_concurrent() const override { return true; }

 private:
  void read_unchecked(int64_t offset, int64_t count, char* into) const override {
    bytes_.copy(into, count, offset);
  }

  std::string_view bytes_;
};

std::shared_ptr<Source> source_on(Descriptor file, const std::string& name) {
  struct stat status {};
  if (file.get() < 0 || ::fstat(file.get(), &status) != 0) {
    fail<ErrorKind::OS>("cannot open {}: {}", name, last_error());
  }
  check<ErrorKind::OS>(S_ISREG(status.st_mode), "{} is not a regular file", name);
  return std::make_shared<FileSource>(std::move(file), status.st_size);
}

// With its final slash, or empty.
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

// Unlike realpath, this serves a link whose target does not exist yet.
std::string follow_links(std::string path) {
  for (int step = 0; step < kMaxLinks; ++step) {
    std::string target(PATH_MAX, '\0');
    const ssize_t length = ::readlink(path.c_str(), target.data(), target.size());
    if (length < 0) return path;
    target.resize(length);
    path = target.starts_with('/') ? target : folder_of(path).append(target);
  }
  fail("cannot write {}: too many levels of symbolic links", path);
}

std::string path_of(const Descriptor& file) { return format_text("/proc/self/fd/{}", file.get()); }

class FileSink final : public Sink {
 public:
  explicit FileSink(std::string path) : path_(std::move(path)) {
    struct stat old {};
    const bool exists = ::stat(path_.c_str(), &old) == 0;
    expect(exists || errno == ENOENT);
    // An empty file has nothing to lose, and is often a temporary one that its maker holds open.
    // One without a name cannot be replaced.
    if (exists && (!S_ISREG(old.st_mode) || old.st_size == 0 || old.st_nlink == 0)) {
      file_ = Descriptor(static_cast<int>(
          waiting_for([&] { return ::open(path_.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC); })));
      expect(file_.get() >= 0);
      way_ = S_ISREG(old.st_mode) ? Way::InPlace : Way::Stream;
      return;
    }
    path_ = follow_links(path_);
    expect(!exists || ::access(path_.c_str(), W_OK) == 0);
    open_draft();
    // Some file systems have no permissions to keep, which is no reason to fail.
    if (exists) ::fchmod(file_.get(), old.st_mode & ACCESSPERMS);
  }

  ~FileSink() override {
    if (forks_ != fork_count()) return;
    if (!draft_.empty()) ::unlink(draft_.c_str());
    if (way_ == Way::InPlace && has_written_ && file_.get() >= 0) {
      std::ignore = ::ftruncate(file_.get(), 0);
    }
  }

  void write(std::string_view bytes) override {
    check_process();
    while (!bytes.empty()) {
      has_written_ = true;
      const int64_t put = waiting_for(
          [&] { return ::write(file_.get(), bytes.data(), std::min(bytes.size(), kWriteStep)); });
      expect(put >= 0);
      bytes.remove_prefix(put);
    }
  }

  void commit() override {
    check_process();
    if (way_ == Way::Draft && draft_.empty()) {
      name_draft([&](const char* name) {
        return ::linkat(AT_FDCWD, path_of(file_).c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW);
      });
    }
    expect(::close(file_.release()) == 0);
    expect(way_ != Way::Draft || ::rename(draft_.c_str(), path_.c_str()) == 0);
    draft_.clear();
  }

 private:
  enum class Way : uint8_t { Draft, InPlace, Stream };

  void expect(bool succeeded) const {
    if (!succeeded) fail("cannot write {}: {}", path_, last_error());
  }

  // The two processes share the descriptor's position.
  void check_process() const {
    check(forks_ == fork_count(), "cannot write {}: it was opened before a fork", path_);
  }

  // Where it can, the draft has no name until it is whole, so that a kill leaves nothing behind.
  void open_draft() {
    const std::string folder = folder_of(path_) + ".";
    file_ = Descriptor(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, DEFFILEMODE));
    if (file_.get() >= 0 && ::access(path_of(file_).c_str(), F_OK) == 0) return;
    file_ = Descriptor();
    name_draft([&](const char* name) {
      file_ = Descriptor(::open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE));
      return file_.get();
    });
  }

  void name_draft(FunctionRef<int(const char*)> create) {
    static std::atomic<int> serial{0};
    const std::string folder = folder_of(path_);
    while (draft_.empty()) {
      std::string name = format_text("{}.rushlight-{}-{}.tmp", folder, ::getpid(), serial++);
      if (create(name.c_str()) >= 0) {
        draft_ = std::move(name);
      } else {
        check(errno != ENOENT, "cannot write {}: its parent directory {} does not exist", path_,
              folder);
        expect(errno == EEXIST);
      }
    }
  }

  std::string path_;
  // Empty while the draft has no name.
  std::string draft_;
  Descriptor file_;
  Way way_ = Way::Draft;
  bool has_written_ = false;
  int forks_ = fork_count();
};

}  // namespace

void Source::check_range(int64_t offset, int64_t count) const {
  check(offset >= 0 && count >= 0 && offset <= size_ && count <= size_ - offset,
        "the file is truncated or corrupt: it has {} bytes, but {} are needed at offset {}", size_,
        count, offset);
}

void Source::read(int64_t offset, int64_t count, char* into) const {
  check_range(offset, count);
  if (count > 0) read_unchecked(offset, count, into);
}

std::string Source::read(int64_t offset, int64_t count) const {
  check_range(offset, count);
  std::string bytes(count, '\0');
  read(offset, count, bytes.data());
  return bytes;
}

std::shared_ptr<Source> open_file(const std::string& path) {
  return source_on(Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC)), path);
}

std::shared_ptr<Source> open_descriptor(int descriptor) {
  return source_on(Descriptor(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0)), "the file");
}

std::shared_ptr<Source> open_memory(std::string_view bytes) {
  return std::make_shared<MemorySource>(bytes);
}

std::unique_ptr<Sink> replace_file(const std::string& path) {
  check<ErrorKind::Value>(!path.empty() && path.find('\0') == std::string::npos,
                          "a path cannot be empty or hold a null byte");
  return std::make_unique<FileSink>(path);
}

uint64_t little_endian(std::string_view bytes) {
  uint64_t value = 0;
  for (size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<uint8_t>(bytes[i]);
  return value;
}

void append_little_endian(std::string& bytes, uint64_t value, int width) {
  for (int i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
}

}  // namespace rushlight::io
