#include "lazy/pjrt.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cctype>
#include <mutex>

#include "export/stablehlo/arrays.h"
#include "lazy/metrics.h"

namespace rushlight::lazy::pjrt {
namespace {

std::atomic<bool> full_precision{true};

class BuiltComputation final : public UserComputation {
 public:
  BuiltComputation(std::string name, stablehlo::Program built)
      : UserComputation(std::move(name), to_text(built)), program(std::move(built)) {
    inputs_ = program.shapes_of(program.main.parameters);
    results_ = program.shapes_of(program.main.results);
  }

  bool is_compiled_by(const Backend& /*backend*/) const override { return true; }
  std::vector<Tensor> run(Tensors inputs) const override { return interpret(program, inputs); }

  const stablehlo::Program program;
};

class ModuleComputation final : public UserComputation {
 public:
  ModuleComputation(std::string name, const Client& client, const std::string& code)
      : UserComputation(std::move(name), code), client_(client), compiled_(client, code) {
    std::tie(inputs_, results_) = compiled_.signature();
  }

  std::vector<Tensor> run(Tensors inputs) const override {
    Buffers buffers;
    for (const Tensor& input : inputs) buffers.push_back(client_.upload(input, 0));
    buffers = compiled_.run(buffers, 0);
    std::vector<Tensor> results;
    for (size_t i = 0; i < results_.size(); ++i) {
      results.push_back(
          client_.download(*buffers.at(i), results_[i].sizes, results_[i].element.dtype));
    }
    return results;
  }

 private:
  const Client& client_;
  CompiledProgram compiled_;
};

DeviceBuffer& buffer_in(const Buffer& buffer) {
  auto* found = dynamic_cast<DeviceBuffer*>(&buffer.opaque());
  check(found != nullptr, "a tensor belongs to another back end");
  return *found;
}

class PluginExecutable final : public Executable {
 public:
  PluginExecutable(const Client& client, std::shared_ptr<graph::Graph> graph, int device)
      : client_(client), graph_(std::move(graph)), device_(device) {
    current();
  }

  std::vector<Buffer> run(graph::Data inputs) const override {
    const Version& version = current();
    Buffers buffers;
    for (const graph::Datum& input : inputs) {
      if (input.is(graph::DatumKind::Opaque)) buffers.emplace_back(&buffer_in(input));
    }
    for (const Tensor& numbers : stablehlo::pack_numbers(inputs)) {
      buffers.push_back(client_.upload(numbers, device_));
    }
    buffers = version.compiled->run(buffers, device_);
    if (!version.faults.empty()) {
      const int64_t first = *client_.download(*buffers.back(), {}, DType::Int64).data<int64_t>();
      if (first >= 0) throw Error(version.faults.at(first).kind, version.faults.at(first).message);
      buffers.pop_back();
    }
    std::vector<Buffer> results;
    results.reserve(buffers.size());
    for (Ref<DeviceBuffer>& buffer : buffers)
      results.push_back(graph::Datum::opaque(std::move(buffer)));
    return results;
  }

 private:
  struct Version {
    std::unique_ptr<CompiledProgram> compiled;
    std::vector<stablehlo::Fault> faults;
  };

  // The program for the precision that is asked for now.
  const Version& current() const {
    const std::lock_guard lock(mutex_);
    Version& version = versions_[has_full_precision()];
    if (!version.compiled) {
      stablehlo::Lowered lowered = lower(*graph_);
      version = {std::make_unique<CompiledProgram>(client_, to_text(lowered.program)),
                 std::move(lowered.faults)};
      count("PluginCompile");
    }
    return version;
  }

  const Client& client_;
  std::shared_ptr<graph::Graph> graph_;
  int device_;
  mutable std::mutex mutex_;
  mutable std::array<Version, 2> versions_;
};

class PluginBackend final : public Backend {
 public:
  explicit PluginBackend(const Client& client) : client_(client) {}

  std::vector<std::string> device_names() const override {
    std::string platform = client_.platform();
    for (char& c : platform) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
    std::vector<std::string> names;
    names.reserve(client_.device_count());
    for (int i = 0; i < client_.device_count(); ++i)
      names.push_back(format_text("{}:{}", platform, i));
    return names;
  }

  MemoryInfo memory_info(int device) const override {
    if (const std::optional<MemoryInfo> reported = client_.memory_info(device)) return *reported;
    check<ErrorKind::NotImplemented>(client_.platform() == "cpu",
                                     "the {} plugin does not report its memory",
                                     client_.platform());
    const int64_t page = ::sysconf(_SC_PAGESIZE);
    return {::sysconf(_SC_AVPHYS_PAGES) * page, ::sysconf(_SC_PHYS_PAGES) * page};
  }

  bool fixed_shapes() const override { return true; }
  bool supports(const OpDef& op, Args args) const override {
    return stablehlo::can_lower(op, args);
  }
  bool takes_at_run_time(const OpDef& op, int argument) const override {
    return stablehlo::takes_at_run_time(op, argument);
  }

  std::shared_ptr<const Executable> compile(std::shared_ptr<graph::Graph> graph,
                                            int device) override {
    return std::make_shared<PluginExecutable>(client_, std::move(graph), device);
  }

  Buffer upload(Tensor values, int device) override {
    return graph::Datum::opaque(client_.upload(values, device));
  }
  Tensor download(const Buffer& buffer, Ints sizes, DType dtype) override {
    return client_.download(buffer_in(buffer), sizes, dtype);
  }

 private:
  const Client& client_;
};

stablehlo::Arrays lower_computation(stablehlo::Builder& builder, const graph::Node& node,
                                    const stablehlo::Arrays& inputs) {
  check<ErrorKind::NotImplemented>(node.is("lazy::computation"), "{} has no StableHLO form",
                                   node.kind());
  const auto& computation = dynamic_cast<const Computation&>(node.input()->constant()->opaque());
  const auto* built = dynamic_cast<const BuiltComputation*>(&computation);
  if (!built) fail<ErrorKind::NotImplemented>("{} has no StableHLO form", computation.name());
  return builder.inline_call(built->program, inputs);
}

}  // namespace

std::shared_ptr<Backend> make_backend(const Client& client) {
  return std::make_shared<PluginBackend>(client);
}

bool has_full_precision() { return full_precision; }
void set_full_precision(bool full) { full_precision = full; }

stablehlo::Lowered lower(const graph::Graph& graph) {
  return stablehlo::lower_graph(graph, has_full_precision(), &lower_computation);
}

std::vector<Spec> UserComputation::results_for(Tensors inputs, Device device) const {
  std::vector<stablehlo::Shape> given;
  for (const Tensor& input : inputs) given.push_back({input.sizes(), input.dtype()});
  stablehlo::check_inputs(inputs_, given);
  std::vector<Spec> specs(results_.size());
  for (size_t i = 0; i < specs.size(); ++i) {
    specs[i].sizes = results_[i].sizes;
    specs[i].dtype = results_[i].element.dtype;
    specs[i].device = device;
  }
  return specs;
}

std::string UserComputation::describe() const {
  const auto list = [](const std::vector<stablehlo::Shape>& shapes) {
    std::string text;
    for (const stablehlo::Shape& shape : shapes)
      text += (text.empty() ? "" : ", ") + to_text(shape);
    return text;
  };
  return format_text("{}({}) -> ({})", name_, list(inputs_), list(results_));
}

Ref<UserComputation> built_computation(std::string name, stablehlo::Program program) {
  return make_ref<BuiltComputation>(std::move(name), std::move(program));
}

Ref<UserComputation> module_computation(std::string name, const Client& client,
                                        const std::string& code) {
  return make_ref<ModuleComputation>(std::move(name), client, code);
}

}  // namespace rushlight::lazy::pjrt
