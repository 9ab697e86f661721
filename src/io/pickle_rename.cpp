// Python's pickler names a global only by a module that it can import, so a pickle that has to
// say "torch" is written first and renamed afterwards.
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "io/pickle.h"
#include "io/pickle_codes.h"

namespace rushlight::io {
namespace {

std::string string_instruction(std::string_view text) {
  std::string bytes(1, static_cast<char>(Code::Utf8Of4));
  append_little_endian(bytes, text.size(), 4);
  return bytes.append(text);
}

// From protocol 4, a global's module and name are ordinary strings, which the memo may share with
// the data. So each use of a renamed one is written out again.
class Renamer {
 public:
  using ModuleFor = FunctionRef<std::string(std::string_view, std::string_view)>;

  Renamer(std::string_view pickle, ModuleFor module_for)
      : pickle_(pickle), module_for_(module_for) {}

  std::string run() {
    const std::shared_ptr<Source> source = open_memory(pickle_);
    Instructions code(*source, 0);
    output_.reserve(pickle_.size());
    while (code.end() < source->size()) translate(code.next(), code);
    return std::move(output_);
  }

 private:
  struct PushedString {
    // A part of the pickle, so its address tells it from an equal one.
    std::string_view text;
    size_t position = 0;
    size_t length = 0;
  };

  void translate(Code opcode, const Instructions& code) {
    const std::string_view whole = pickle_.substr(code.start(), code.end() - code.start());
    std::string_view string;
    switch (opcode) {
      case Code::Frame:
        // Frames are optional, and their lengths would be wrong.
        return;
      case Code::Memoize:
        if (!latest_[1].text.empty()) strings_[memo_size_] = latest_[1].text;
        ++memo_size_;
        output_ += whole;
        return;
      case Code::Global:
        output_ += format_text("c{}\n{}\n", module_for_(code.module(), code.name()), code.name());
        return;
      case Code::StackGlobal:
        rename_latest();
        break;
      case Code::Utf8Of1:
      case Code::Utf8Of4:
        string = whole.substr(whole.size() - code.argument().size());
        break;
      case Code::Get1:
      case Code::Get4:
        if (const auto found = strings_.find(little_endian(code.argument()));
            found != strings_.end()) {
          string = found->second;
        }
        break;
      default:
        break;
    }
    const size_t position = output_.size();
    if (!string.empty() && renamed_.contains(string.data())) {
      output_ += string_instruction(string);
    } else {
      output_ += whole;
    }
    latest_ = {latest_[1], {string, position, output_.size() - position}};
  }

  void rename_latest() {
    const PushedString& module = latest_[0];
    const std::string renamed = module_for_(module.text, latest_[1].text);
    if (renamed == module.text) return;
    output_.replace(module.position, module.length, string_instruction(renamed));
    renamed_.insert(module.text.data());
  }

  std::string_view pickle_;
  ModuleFor module_for_;
  std::string output_;
  std::array<PushedString, 2> latest_;
  uint64_t memo_size_ = 0;
  std::unordered_map<uint64_t, std::string_view> strings_;
  std::unordered_set<const char*> renamed_;
};

}  // namespace

std::string rename_modules(
    std::string_view pickle,
    FunctionRef<std::string(std::string_view, std::string_view)> module_for) {
  return Renamer(pickle, module_for).run();
}

}  // namespace rushlight::io
