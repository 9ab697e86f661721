// The steps that quantize a graph.
#include "graph/passes/quantize.h"

#include <nanobind/stl/map.h>

#include "bindings/graph/convert.h"
#include "export/onnx/quantized.h"
#include "kernels/int8/tiles.h"

namespace rushlight::python {

void bind_quantize(nb::module_& module) {
  nb::module_ steps = module.def_submodule("_quantization");
  steps.def("layers", [](graph::Graph& graph) {
    nb::list layers;
    for (const graph::QuantizableLayer& layer : graph::quantizable_layers(graph)) {
      layers.append(nb::make_tuple(layer.name, layer.kind, layer.weight.numel()));
    }
    return layers;
  });
  steps.def("insert_observers",
            [](graph::Graph& graph, const std::map<std::string, std::string>& modes) {
              nb::list observers;
              for (graph::Node* node : graph::insert_observers(graph, modes)) {
                observers.append(handle_of(node));
              }
              return observers;
            });
  steps.def("layer_errors", [](const graph::Graph& graph, const nb::list& given) {
    graph::Data inputs;
    check<ErrorKind::Type>(given.size() == graph.inputs().size(), "expected {} inputs, but got {}",
                           graph.inputs().size(), given.size());
    for (const graph::Value* input : graph.inputs()) {
      inputs.push_back(datum_from(given[input->index()], input->type));
    }
    return graph::layer_errors(graph, std::move(inputs));
  });
  steps.def("separate_module_uses",
            [](nb::handle given) { graph::separate_module_uses(object_of(given)); });
  steps.def("kernel_name", [] { return kernels::int8::tile_kernel().name; });
  steps.def("name_layers", graph::name_layers);
  steps.def("insert_quant_dequant", graph::insert_quant_dequant);
  steps.def("fold_quantize", graph::fold_quantize);
  steps.def("insert_prepack_unpack", graph::insert_prepack_unpack);
  steps.def("fuse", graph::fuse_quantized);
  steps.def("fold_prepack", graph::fold_prepack);
  steps.def("fold_edges", graph::fold_quantized_edges);
  steps.def("unpack_weights", [](graph::Graph& graph, onnx::Weights weights) {
    onnx::unpack_quantized_weights(graph, weights);
    return weights;
  });
  steps.def("transpose_weights", [](graph::Graph& graph, onnx::Weights weights) {
    onnx::transpose_quantized_weights(graph, weights);
    return weights;
  });
}

}  // namespace rushlight::python
