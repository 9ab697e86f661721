// The back end that hands the lazy device's graphs to a PJRT plugin, as StableHLO, and the
// computations that users write in StableHLO themselves.
#pragma once

#include "export/stablehlo/export.h"
#include "lazy/pjrt_client.h"

namespace rushlight::lazy::pjrt {

std::shared_ptr<Backend> make_backend(const Client& client);

// If not, a device may round the inputs of matrix products to bfloat16. It holds at first.
bool has_full_precision();
void set_full_precision(bool full);

// Of a graph as a back end is given it.
stablehlo::Lowered lower(const graph::Graph& graph);

// A computation whose shapes are fixed.
class UserComputation : public Computation {
 public:
  std::string name() const override { return name_; }
  std::string key() const override { return key_; }

  // Raises unless the tensors have the shapes of the inputs, and gives those of the results.
  std::vector<Spec> results_for(Tensors inputs, Device device) const;
  // Its name and its shapes.
  std::string describe() const;

 protected:
  UserComputation(std::string name, std::string key)
      : name_(std::move(name)), key_(std::move(key)) {}

  std::vector<stablehlo::Shape> inputs_;
  std::vector<stablehlo::Shape> results_;

 private:
  std::string name_;
  std::string key_;
};

// It becomes part of a plugin's programs, and the native back end interprets it.
Ref<UserComputation> built_computation(std::string name, stablehlo::Program program);
// A module in any form that CompiledProgram takes. It runs on the client's first device, apart from
// the graphs around it.
Ref<UserComputation> module_computation(std::string name, const Client& client,
                                        const std::string& code);

}  // namespace rushlight::lazy::pjrt
