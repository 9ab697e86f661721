// Recognises the files that people load by mistake, so that an error can say what happened.
#include <algorithm>
#include <array>
#include <cctype>

#include "io/stream.h"

namespace rushlight::io {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view description;
};

constexpr std::array<Signature, 16> kSignatures{{
    {0, "version https://git-lfs", "a Git LFS pointer: run `git lfs pull` to get the real file"},
    {0, "/annex/objects/", "a git-annex pointer: run `git annex get` to get the real file"},
    {0, "\x1f\x8b", "a gzip file: decompress it, or pass gzip.open(path)"},
    {0, "BZh", "a bzip2 file: decompress it, or pass bz2.open(path)"},
    {0, "\xfd\x37zXZ", "an xz file: decompress it, or pass lzma.open(path)"},
    {0, "\x28\xb5\x2f\xfd", "a Zstandard file: decompress it first"},
    {0, "7z\xbc\xaf", "a 7-Zip archive: extract it first"},
    {0, "Rar!", "a RAR archive: extract it first"},
    {0, "\x93NUMPY", "a NumPy array: read it with numpy.load"},
    {0, "\x89HDF", "an HDF5 file, such as Keras writes"},
    {0, "GGUF", "a GGUF model"},
    {0, "\x89PNG", "a PNG image"},
    {0, "%PDF", "a PDF document"},
    {4, "\0\0\0\0{"sv, "a safetensors file: read it with safetensors.torch.load_file"},
    {257, "ustar",
     "a tar archive: extract it first (checkpoints from before 2018 in tar format are not "
     "supported)"},
    {0, "\0\0\0\0\0\0\0\0"sv, "a run of zeros, as an interrupted download or copy leaves"},
}};

bool is_text(std::string_view head) {
  const auto is_control = [](unsigned char c) { return c < ' ' && !std::isspace(c); };
  return std::ranges::none_of(head, is_control);
}

std::string quoted_start(std::string_view head, size_t length) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text = "\"";
  for (const unsigned char c : head.substr(0, length)) {
    if (c >= ' ' && c <= '~') {
      text += static_cast<char>(c);
    } else {
      text += {'\\', 'x', kDigits[c / 16], kDigits[c % 16]};
    }
  }
  return text + '"';
}

std::string describe_text(std::string_view head) {
  std::string lower(head);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const auto has = [&](std::string_view part) { return lower.find(part) != std::string::npos; };
  if (has("<html") || has("<!doctype html")) {
    return "an HTML page: the download gave a web page instead of the file";
  }
  return "text that starts " + quoted_start(head, 60);
}

}  // namespace

std::string describe_contents(const Source& source) {
  const std::string head = source.read(0, std::min<int64_t>(source.size(), 512));
  if (head.empty()) return "an empty file";
  for (const Signature& known : kSignatures) {
    if (known.offset < head.size() &&
        std::string_view(head).substr(known.offset).starts_with(known.bytes)) {
      return std::string(known.description);
    }
  }
  if (head.size() > 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) {
    return "a plain pickle: if you trust it, read it with pickle.load";
  }
  // A protocol buffer that opens with the fields ir_version and producer_name.
  if (head.size() > 2 && head[0] == '\x08' && head[2] == '\x12') return "an ONNX model";
  return is_text(head) ? describe_text(head) : "binary data that starts " + quoted_start(head, 16);
}

}  // namespace rushlight::io
