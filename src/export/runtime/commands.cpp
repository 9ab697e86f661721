#include "export/runtime/commands.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <future>
#include <map>
#include <set>

#include "core/threads.h"
#include "graph/text.h"
#include "io/npy.h"
#include "ops/ops.h"

namespace rushlight::commands {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kShownValues = 6;
constexpr size_t kShownTensors = 10;
constexpr int kMostCallers = 1024;
constexpr size_t kMostCalls = 1'000'000;

std::string rounded(double value, const char* pattern = "%.4g") {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), pattern, value);
  return text.data();
}

// Names come from the file, and a terminal would obey their control characters.
std::string printable(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return (c < ' ' && c != '\n') || c == 127; },
      '?');
  return text;
}

int64_t bytes_of(const Tensor& tensor) { return checked_mul(tensor.numel(), tensor.itemsize()); }

std::string size_text(int64_t bytes) {
  if (bytes < 1000) return format_text("{} bytes", bytes);
  return bytes < 1'000'000 ? rounded(static_cast<double>(bytes) / 1e3, "%.1f kB")
                           : rounded(static_cast<double>(bytes) / 1e6, "%.1f MB");
}

std::string time_text(double seconds) {
  return seconds < 1e-3 ? rounded(seconds * 1e6, "%.3g us")
         : seconds < 1  ? rounded(seconds * 1e3, "%.3g ms")
                        : rounded(seconds, "%.3g s");
}

std::string tensor_text(const Tensor& tensor) { return describe(graph::Type::like(tensor)); }

std::string first_values(const Tensor& tensor) {
  if (tensor.is_sparse() || tensor.is_quantized() || !tensor.has_data()) return {};
  const Tensor flat = reshape(tensor, -1);
  std::string text = "  ";
  for (int64_t i = 0; i < std::min(flat.numel(), kShownValues); ++i) {
    const Scalar value = item(select(flat, 0, i));
    text += (is_floating(tensor.dtype()) ? rounded(value.to<double>()) : to_text(value)) + " ";
  }
  text.pop_back();
  return flat.numel() > kShownValues ? text + " ..." : text;
}

std::string signature_text(const graph::Routine& method) {
  std::string arguments;
  const graph::Values inputs = graph::Values(method.graph().inputs()).drop_first();
  for (int64_t i = 0; i < inputs.size(); ++i) {
    arguments +=
        format_text("{}{}: {}", i > 0 ? ", " : "", inputs[i]->name, describe(inputs[i]->type));
    const int64_t default_index = i - inputs.size() + std::ssize(method.defaults());
    if (default_index >= 0) arguments += " = " + graph::repr_of(method.defaults()[default_index]);
  }
  return format_text("{}({}) -> {}", method.name(), arguments,
                     describe(method.graph().outputs()[0]->type));
}

std::string tensors_text(const Model& model) {
  std::vector<NamedTensor> tensors = model.tensors();
  std::map<std::string_view, std::pair<int64_t, int64_t>> by_dtype;
  for (const NamedTensor& each : tensors) {
    auto& [elements, bytes] = by_dtype[name_of(each.tensor.dtype())];
    elements = checked_add(elements, each.tensor.numel());
    bytes = checked_add(bytes, bytes_of(each.tensor));
  }
  std::string text = format_text("Tensors: {}\n", tensors.size());
  for (const auto& [dtype, totals] : by_dtype) {
    text += format_text("  {}: {} elements, {}\n", dtype, totals.first, size_text(totals.second));
  }
  std::stable_sort(tensors.begin(), tensors.end(), [](const NamedTensor& a, const NamedTensor& b) {
    return bytes_of(a.tensor) > bytes_of(b.tensor);
  });
  tensors.resize(std::min(tensors.size(), kShownTensors));
  if (!tensors.empty()) text += "Largest tensors\n";
  for (const NamedTensor& each : tensors) {
    text += format_text("  {}: {}, {}\n", each.name, tensor_text(each.tensor),
                        size_text(bytes_of(each.tensor)));
  }
  return text;
}

std::string operators_text(const graph::Routine& method) {
  std::map<std::string, int64_t> counts;
  for_each_node(method.graph(), [&](const graph::Node& node) {
    if (!node.kind().starts_with("prim::") || !node.blocks().empty()) ++counts[node.kind()];
  });
  std::vector<std::pair<std::string, int64_t>> sorted(counts.begin(), counts.end());
  std::stable_sort(sorted.begin(), sorted.end(),
                   [](const auto& a, const auto& b) { return a.second > b.second; });
  std::string text = format_text("Operators of {}\n", method.name());
  for (const auto& [kind, count] : sorted) text += format_text("  {} x {}\n", count, kind);
  return text;
}

// A key of a returned dict must not lead out of the folder, nor onto another result's file.
std::string file_name_for(std::string name, std::set<std::string>& taken) {
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) == 0 && c != '-'; },
      '_');
  while (name.empty() || !taken.insert(name).second) name += "_";
  return name + ".npy";
}

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

std::string inspect(const Model& model, const Request& request, bool shows_graph) {
  const graph::Object& module = model.module();
  const std::optional<graph::Object::Attribute> mode = module.find("training");
  std::string text = format_text("{}, {}\nMethods\n", module.type().name(),
                                 !mode                   ? "frozen"
                                 : mode->value.boolean() ? "in training mode"
                                                         : "in evaluation mode");
  for (const auto& [name, method] : module.methods)
    text += format_text("  {}\n", signature_text(*method));
  text += tensors_text(model);
  // A module may well lack a `forward`.
  if (request.method != "forward" || module.methods.contains("forward")) {
    const graph::Routine& method = *module.method(request.method);
    text += operators_text(method) + (shows_graph ? to_text(method.graph()) : "");
  }
  return printable(text);
}

std::string run(const Model& model, const Request& request, const std::string& output) {
  const NoGrad no_grad;
  const graph::Datum result = model.call(request.method, arguments_for(model, request, false));
  const std::vector<NamedTensor> results = outputs_in(result);
  const bool is_file = output.ends_with(".npy");
  check<ErrorKind::Value>(!is_file || results.size() == 1,
                          "the model gives {} results, so the output must be a folder",
                          results.size());
  if (!is_file && !output.empty()) {
    struct stat status {};
    check<ErrorKind::OS>(mkdir(output.c_str(), 0777) == 0 ||
                             (stat(output.c_str(), &status) == 0 && S_ISDIR(status.st_mode)),
                         "cannot make the folder {}", output);
  }
  std::string text = results.empty() ? to_text(result) + "\n" : "";
  std::set<std::string> taken;
  for (const NamedTensor& each : results) {
    text += format_text("{}: {}", each.name, tensor_text(each.tensor));
    const std::string path = is_file ? output : output + "/" + file_name_for(each.name, taken);
    if (!output.empty()) io::write_npy(each.tensor, path);
    text += (output.empty() ? first_values(each.tensor) : " -> " + path) + "\n";
  }
  return printable(text);
}

std::string bench(const Model& model, const Request& request, double seconds, int callers) {
  check<ErrorKind::Value>(seconds > 0 && seconds <= 3600,
                          "the seconds must be above 0 and at most 3600, not {}", seconds);
  check<ErrorKind::Value>(callers >= 1 && callers <= kMostCallers,
                          "there must be from 1 to {} callers, not {}", kMostCallers, callers);
  // Each caller has its own, which the model may write to.
  std::vector<graph::Data> arguments(callers);
  for (graph::Data& own : arguments) own = arguments_for(model, request, true);
  const auto times_for = [&](int caller, double duration) {
    const NoGrad no_grad;
    std::vector<double> times;
    const Clock::time_point start = Clock::now();
    do {
      const Clock::time_point before = Clock::now();
      model.call(request.method, arguments[caller]);
      times.push_back(seconds_since(before));
    } while (seconds_since(start) < duration && times.size() < kMostCalls);
    return times;
  };
  const double first = times_for(0, seconds / 5)[0];

  const Clock::time_point start = Clock::now();
  std::vector<std::future<std::vector<double>>> others;
  for (int caller = 1; caller < callers; ++caller) {
    others.push_back(std::async(std::launch::async, times_for, caller, seconds));
  }
  std::vector<double> times = times_for(0, seconds);
  for (auto& other : others) {
    const std::vector<double> more = other.get();
    times.insert(times.end(), more.begin(), more.end());
  }
  const double rate = static_cast<double>(times.size()) / seconds_since(start);
  std::sort(times.begin(), times.end());
  const auto percentile = [&](size_t part) {
    return time_text(times[(times.size() - 1) * part / 100]);
  };

  std::string inputs;
  for (const graph::Datum& argument : arguments[0]) {
    inputs +=
        (inputs.empty() ? "" : ", ") + (argument.is_tensor() ? tensor_text(argument.tensor())
                                                             : describe(graph::type_of(argument)));
  }
  return format_text(
      "Inputs      {}\nThreads     {}, called from {}\nFirst call  {}\nLatency     median {}, "
      "fastest {}, 90% {}, 99% {}\n"
      "Throughput  {} calls/s, over {} calls\n",
      inputs, num_threads(), callers, time_text(first), percentile(50), percentile(0),
      percentile(90), percentile(99), rounded(rate, "%.1f"), times.size());
}

}  // namespace rushlight::commands
