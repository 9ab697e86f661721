// rushlight-run: inspects, runs and times a saved model, without Python.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "core/threads.h"
#include "export/runtime/commands.h"

namespace {

using rushlight::check;

constexpr const char* kUsage = R"(usage: rushlight-run [run] MODEL INPUT... [-o OUTPUT]
       rushlight-run bench MODEL [INPUT...] [--seconds 2] [--callers 1]
       rushlight-run inspect MODEL [--graph]

MODEL is a file that Rushlight's jit.save wrote. An INPUT is a .npy file, a shape for made-up values
(8x3x224x224, 1x128:int64) or a number, and may start with the argument's name and "=". OUTPUT is a
.npy file, or a folder for several results. Each command also takes --method NAME and --threads N.
)";

struct CommandLine {
  explicit CommandLine(std::vector<std::string> words) {
    if (words[0] == "run" || words[0] == "bench" || words[0] == "inspect") {
      command = words[0];
      words.erase(words.begin());
    }
    if (command == "run") options["--output"] = "";
    if (command == "bench") options.insert({{"--seconds", "2"}, {"--callers", "1"}});
    for (size_t i = 0; i < words.size(); ++i) {
      const std::string word = words[i] == "-o" ? "--output" : words[i];
      if (word == "--graph" && command == "inspect") {
        shows_graph = true;
      } else if (!word.starts_with("--")) {
        positional.push_back(word);
      } else {
        const size_t equals = word.find('=');
        const auto option = options.find(word.substr(0, equals));
        check(option != options.end(), "{} has no option {}", command, words[i]);
        check(equals != std::string::npos || i + 1 < words.size(), "{} needs a value", words[i]);
        option->second = equals != std::string::npos ? word.substr(equals + 1) : words[++i];
      }
    }
    check(!positional.empty(), "{} needs a model", command);
    check(command != "inspect" || positional.size() == 1, "inspect takes only a model");
  }

  double number(const std::string& option) const {
    const std::string& text = options.at(option);
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    check(*end == '\0' && value > 0 && value < 1e6, "{} needs a positive number, not '{}'", option,
          text);
    return value;
  }

  std::string command = "run";
  std::vector<std::string> positional;
  std::map<std::string, std::string> options{{"--method", "forward"}, {"--threads", ""}};
  bool shows_graph = false;
};

std::string report_for(const CommandLine& line) {
  namespace commands = rushlight::commands;
  if (!line.options.at("--threads").empty())
    rushlight::set_num_threads(static_cast<int>(line.number("--threads")));
  const rushlight::Model model(line.positional[0]);
  const commands::Request request{line.options.at("--method"),
                                  {line.positional.begin() + 1, line.positional.end()}};
  if (line.command == "inspect") return commands::inspect(model, request, line.shows_graph);
  if (line.command == "run") return commands::run(model, request, line.options.at("--output"));
  return commands::bench(model, request, line.number("--seconds"),
                         static_cast<int>(line.number("--callers")));
}

}  // namespace

int main(int count, char** arguments) try {
  const std::vector<std::string> words(arguments + 1, arguments + count);
  if (words.empty() || words.back() == "--help" || words.back() == "-h") {
    std::fputs(kUsage, words.empty() ? stderr : stdout);
    return words.empty() ? 2 : 0;
  }
  std::fputs(report_for(CommandLine(words)).c_str(), stdout);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rushlight-run: %s\n", error.what());
  return 1;
}
