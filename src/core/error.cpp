#include "core/error.h"

#include <fmt/args.h>
#include <fmt/format.h>

#include <cstdio>
#include <utility>

namespace rushlight {
namespace {

WarningHandler warning_handler = [](const std::string& message) {
  fmt::print(stderr, "rushlight: warning: {}\n", message);
};

}  // namespace

Error::Error(ErrorKind kind, std::string cause)
    : kind_(kind), cause_(std::move(cause)), message_(cause_) {}

void Error::attribute_to(std::string_view op) { message_ = fmt::format("{}: {}", op, cause_); }

void Error::add_note(std::string_view note) {
  for (std::string* text : {&cause_, &message_}) text->append("\n").append(note);
}

std::string to_text(int64_t value) { return fmt::to_string(value); }
std::string to_text(double value) { return fmt::to_string(value); }

std::string format_values(std::string_view pattern, std::initializer_list<Printable> values) {
  fmt::dynamic_format_arg_store<fmt::format_context> texts;
  for (const Printable& value : values) texts.push_back(value.text());
  return fmt::vformat(pattern, texts);
}

void raise_error(ErrorKind kind, std::string_view pattern,
                 std::initializer_list<Printable> values) {
  throw Error(kind, format_values(pattern, values));
}

void set_warning_handler(WarningHandler handler) { warning_handler = handler; }
void warn(const std::string& message) { warning_handler(message); }

}  // namespace rushlight
