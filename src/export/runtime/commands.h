// The commands on a saved model that `rushlight` and `rushlight-run` share. Each returns its
// report.
#pragma once

#include <string>
#include <vector>

#include "export/runtime/model.h"

namespace rushlight::commands {

struct Request {
  std::string method = "forward";
  // One word for each argument, which may start with its name and "=". A tensor is a .npy file, or
  // a shape for made-up values, as in "8x3x224x224" or "1x128:int64". Commas separate the items of
  // a list or a tuple. A number, a bool or a string stands for itself.
  std::vector<std::string> inputs;
};

// With `makes_up`, a traced input that the request leaves out gets values like its example's.
graph::Data arguments_for(const Model& model, const Request& request, bool makes_up);

// The methods, the tensors and the operators. With `shows_graph`, the method's graph too.
std::string inspect(const Model& model, const Request& request, bool shows_graph);
// `output` is a .npy file for one result, or a folder. If it is empty, the results are only shown.
std::string run(const Model& model, const Request& request, const std::string& output);
// Times calls from `callers` threads at once, after warming up.
std::string bench(const Model& model, const Request& request, double seconds, int callers);

}  // namespace rushlight::commands
