// Runs a graph through plans: optimised copies, made on first use for each kind of arguments.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "graph/program.h"

namespace rushlight::graph {

// What a plan is chosen by: grad mode, and each tensor's dtype, rank, device and need for a
// gradient. Sizes are not part of it.
struct ArgumentSpec {
  std::vector<uint32_t> words;

  explicit ArgumentSpec(const Data& inputs);
  bool operator==(const ArgumentSpec&) const = default;
};

std::string to_text(const ArgumentSpec& spec);

struct Plan {
  explicit Plan(std::shared_ptr<const Graph> optimized)
      : graph(std::move(optimized)), program(*graph) {}

  std::shared_ptr<const Graph> graph;
  Program program;
};

class Executor {
 public:
  explicit Executor(std::shared_ptr<Graph> graph) : graph_(std::move(graph)) {}

  Data run(Data inputs) const;
  // Makes the plan for calls that need no gradient now, rather than at the first of them.
  void prepare_for_inference() const;
  // Drops the plans, because the graph has been edited.
  void forget() const;

  using Entry = std::pair<ArgumentSpec, std::shared_ptr<const Plan>>;
  std::vector<Entry> plans() const;
  // The graph as it is, for calls that a tracer, a transform or a dispatch mode must see op by op.
  std::shared_ptr<const Plan> fallback() const;

 private:
  std::shared_ptr<const Plan> plan_for(const Data& inputs) const;
  std::shared_ptr<const Plan> optimized(bool needs_grad) const;

  std::shared_ptr<Graph> graph_;
  mutable std::mutex mutex_;
  mutable std::vector<Entry> plans_;
  mutable std::shared_ptr<const Plan> inference_;
  mutable std::shared_ptr<const Plan> training_;
  mutable std::shared_ptr<const Plan> fallback_;
};

// For the whole process. Each returns the old setting.
bool set_optimizing(bool enabled);
bool is_optimizing();

}  // namespace rushlight::graph
