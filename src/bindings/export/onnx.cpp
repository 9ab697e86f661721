// The ONNX exporter, and its steps under PyTorch's names.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "bindings/graph/convert.h"
#include "bindings/io.h"
#include "export/onnx/export.h"

namespace rushlight::python {
namespace {

using namespace nb::literals;
using graph::Graph;
using onnx::ExportOptions;

nb::list handles_for(const std::vector<graph::Value*>& values) {
  nb::list handles;
  for (graph::Value* value : values) handles.append(handle_of(value));
  return handles;
}

graph::Value* value_in(const Graph& graph, nb::handle given) {
  check<ErrorKind::Type>(nb::isinstance<ValueHandle>(given),
                         "expected a value made by g.op, but got {}", type_name_of(given));
  const auto& handle = nb::cast<const ValueHandle&>(given);
  check(handle.graph.get() == &graph, "the value belongs to another graph");
  return handle.part;
}

// `lower(node, graph, inputs)` gives a list of values for each node that `covers(node)`.
onnx::Symbolics symbolics_from(const nb::handle& covers, const nb::handle& lower) {
  const auto handle = [](const graph::Node& node) {
    return handle_of(const_cast<graph::Node*>(&node));
  };
  return {[=](const graph::Node& node) { return nb::cast<bool>(covers(handle(node))); },
          [=](const graph::Node& node, Graph& target, const std::vector<graph::Value*>& inputs) {
            std::vector<graph::Value*> outputs;
            for (const nb::handle made :
                 lower(handle(node), target.shared_from_this(), handles_for(inputs))) {
              outputs.push_back(value_in(target, made));
            }
            return outputs;
          }};
}

// The functions are borrowed from `symbolics`, for the length of one call.
ExportOptions with_symbolics(ExportOptions options, const nb::tuple& symbolics) {
  options.symbolics = symbolics_from(symbolics[0], symbolics[1]);
  return options;
}

nb::list add_node(Graph& graph, const std::string& kind, const nb::list& inputs,
                  const nb::dict& attributes, uint16_t count) {
  onnx::Terms terms;
  for (const nb::handle input : inputs) {
    terms.push_back(input.is_none() ? onnx::Term() : onnx::Wire(value_in(graph, input), 0));
  }
  onnx::Attributes converted;
  for (const auto [name, value] : attributes)
    converted.push_back({std::string(text_of(name)), datum_from(value)});
  const onnx::Builder builder{&graph, 0};
  onnx::Wires outputs;
  if (kind == "onnx::Constant" && converted.size() == 1 && converted[0].value.is_tensor()) {
    outputs = {builder.constant(converted[0].value.tensor())};
  } else if (count == 1) {
    outputs = {builder.op(kind, terms, converted)};
  } else {
    outputs = builder.ops(kind, terms, std::vector<graph::Type>(count, graph::TypeKind::Tensor),
                          converted);
  }
  nb::list handles;
  for (const onnx::Wire& output : outputs) handles.append(handle_of(output.value()));
  return handles;
}

void bind_exporter(nb::module_ module) {
  nb::class_<ExportOptions>(module, "Options")
      .def(nb::init<>())
      .def_rw("opset", &ExportOptions::opset)
      .def_rw("input_names", &ExportOptions::input_names)
      .def_rw("output_names", &ExportOptions::output_names)
      .def_rw("dynamic_axes", &ExportOptions::dynamic_axes)
      .def_rw("named_tensors", &ExportOptions::named_tensors)
      .def_rw("custom_opsets", &ExportOptions::custom_opsets)
      .def_rw("folds_constants", &ExportOptions::folds_constants)
      .def_rw("stores_weights", &ExportOptions::stores_weights)
      .def_rw("weights_are_inputs", &ExportOptions::weights_are_inputs);
  nb::class_<onnx::Model>(module, "Model")
      .def_ro("graph", &onnx::Model::graph)
      .def("write", [](const onnx::Model& self, const ExportOptions& options,
                       const nb::object& file) { onnx::write(self, options, *sink_for(file)); })
      .def("save", [](const onnx::Model& self, const ExportOptions& options, const nb::bytes& path,
                      bool splits) {
        onnx::save(self, options, std::string(view_of(path)), splits ? 0 : onnx::kLargestMessage);
      });
  module.def("convert", [](const Graph& graph, const nb::list& given, const ExportOptions& options,
                           const nb::tuple& symbolics) {
    graph::Data examples;
    for (const nb::handle example : given) {
      const size_t position = examples.size();
      examples.push_back(datum_from(example, position < graph.inputs().size()
                                                 ? graph.inputs()[position]->type
                                                 : graph::Type()));
    }
    return onnx::convert(graph, examples, with_symbolics(options, symbolics));
  });
  module.def("lower",
             [](const Graph& graph, const ExportOptions& options, const nb::tuple& symbolics) {
               return onnx::lower(graph, with_symbolics(options, symbolics));
             });
  module.def("lower_block",
             [](const BlockHandle& block, const BlockHandle& target, const nb::dict& given,
                const ExportOptions& options, const nb::tuple& symbolics) {
               std::map<graph::Value*, graph::Value*> known;
               for (const auto [value, lowered] : given)
                 known[value_in(*block.graph, value)] = value_in(*target.graph, lowered);
               return handles_for(onnx::lower_block(*block.part, *target.part, known,
                                                    with_symbolics(options, symbolics)));
             });
  module.def("add_node", add_node);
}

}  // namespace

void bind_onnx(nb::module_& module) {
  bind_exporter(module.def_submodule("_onnx_export"));
  module.def("_jit_pass_onnx_remove_print", onnx::remove_print, "graph"_a);
  module.def("_jit_pass_prepare_division_for_onnx", onnx::prepare_division, "graph"_a);
  module.def("_jit_pass_onnx_prepare_inplace_ops_for_onnx", onnx::prepare_inplace_ops, "graph"_a);
  module.def("_jit_pass_erase_number_types", onnx::erase_number_types, "graph"_a);
  module.def("_jit_pass_onnx_cast_all_constant_to_floating", onnx::cast_constants_to_floating,
             "graph"_a);
  module.def("_jit_pass_fixup_onnx_loops", onnx::fix_up_loops, "graph"_a);
  module.def("_jit_pass_fixup_onnx_conditionals", onnx::fix_up_conditionals, "graph"_a);
  // These three steps are the same for every opset that the exporter writes.
  module.def(
      "_jit_pass_onnx_scalar_type_analysis",
      [](Graph& graph, bool /*lowprecision_cast*/, int /*opset_version*/) {
        onnx::analyze_scalar_types(graph);
      },
      "graph"_a, "lowprecision_cast"_a = true, "opset_version"_a = onnx::kLastOpset);
  module.def(
      "_jit_pass_onnx_peephole",
      [](Graph& graph, int /*opset_version*/, bool is_fixed) { onnx::peephole(graph, is_fixed); },
      "graph"_a, "opset_version"_a, "fixed_batch_size"_a);
  module.def(
      "_jit_pass_onnx_constant_fold",
      [](Graph& graph, onnx::Weights weights, int /*opset_version*/) {
        onnx::fold_constants(graph, weights);
        return weights;
      },
      "graph"_a, "params"_a, "opset_version"_a);
}

}  // namespace rushlight::python
