// An observer that writes every call as JSON, with its parent, schema, inputs and outputs.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "profiler/observer.h"

namespace rushlight::profiler {

class ExecutionTrace final : public Observer {
 public:
  explicit ExecutionTrace(std::function<void(std::string_view)> write);

  // Ends the calls that are still open, and the document. Raises if any write has failed.
  void finish();

  uint64_t begin(void* state, const Call& call) override;
  void end(void* state, uint64_t id, const Call* call, const Result* result) override;

 private:
  struct OpenCall {
    // All of its node but the outputs.
    std::string text;
    int32_t thread = 0;
  };

  int64_t id_of(const void* object);
  std::string tensor_text(const Tensor& tensor);
  std::string value_text(const Arg& arg);
  std::string values_text(Args args);
  void renumber_new_tensors(const Call& call, const Result& result);
  void write_node(const OpenCall& call, Args outputs);

  std::function<void(std::string_view)> write_;
  std::mutex mutex_;
  bool finished_ = false;
  std::exception_ptr failure_;
  // The root is 1.
  int64_t last_id_ = 1;
  std::unordered_map<uint64_t, OpenCall> open_;
  std::unordered_map<int32_t, std::vector<uint64_t>> stacks_;
  // Of tensors and storages, by address.
  std::unordered_map<const void*, int64_t> ids_;
};

}  // namespace rushlight::profiler
