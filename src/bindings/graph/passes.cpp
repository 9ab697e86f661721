// The passes, rewrites and symbolic differentiation, under PyTorch's private names.
#include "graph/passes/passes.h"

#include <nanobind/stl/pair.h>

#include <unordered_set>

#include "bindings/graph/convert.h"
#include "graph/autodiff.h"
#include "graph/passes/alias_check.h"
#include "graph/rewrite.h"

namespace rushlight::python {
namespace {

using namespace nb::literals;
using graph::Derivative;
using graph::Graph;

// Passes rely on well-formed graphs, and Python can make others.
Graph& linted(Graph& graph) {
  lint(graph);
  return graph;
}

graph::Data inputs_for(const Graph& graph, const nb::sequence& given) {
  check<ErrorKind::Value>(nb::len(given) == graph.inputs().size(),
                          "the graph takes {} inputs, but is given {}", graph.inputs().size(),
                          nb::len(given));
  graph::Data inputs;
  for (const graph::Value* input : graph.inputs())
    inputs.push_back(datum_from(given[input->index()], input->type));
  return inputs;
}

// Once for each graph, of the module and of all inside it.
void edit_methods(graph::Object& module, FunctionRef<void(Graph&)> edit) {
  std::unordered_set<const void*> seen{&module};
  std::vector<graph::Object*> pending{&module};
  while (!pending.empty()) {
    const graph::Object& object = *pending.back();
    pending.pop_back();
    for (const auto& method : object.methods) {
      Graph& graph = *method.second->graph_to_edit();
      if (seen.insert(&graph).second) edit(linted(graph));
    }
    for (const graph::Object::Attribute& attribute : object.attributes()) {
      const graph::Datum& value = attribute.value;
      if (value.is(graph::DatumKind::Object) && seen.insert(&value.object()).second) {
        pending.push_back(&value.object());
      }
    }
  }
}

void bind_plain_passes(nb::module_& module) {
  const std::pair<const char*, void (*)(Graph&)> passes[] = {
      {"_jit_pass_lint", [](Graph&) {}},
      {"_jit_pass_dce", [](Graph& graph) { eliminate_dead_code(graph); }},
      {"_jit_pass_dce_allow_deleting_nodes_with_side_effects",
       [](Graph& graph) { eliminate_dead_code(graph, false); }},
      {"_jit_pass_cse", graph::eliminate_common_subexpressions},
      {"_jit_pass_constant_propagation", [](Graph& graph) { propagate_constants(graph); }},
      {"_jit_pass_constant_pooling", graph::pool_constants},
      {"_jit_pass_loop_unrolling", graph::unroll_loops},
      {"_jit_pass_inline", graph::inline_calls},
      {"_jit_pass_inline_fork_wait", graph::inline_fork_wait},
      {"_jit_pass_canonicalize_ops", graph::canonicalize_ops},
      {"_jit_pass_decompose_ops", [](Graph& graph) { decompose_ops(graph); }},
      {"_jit_pass_lower_all_tuples", graph::lower_all_tuples},
      {"_jit_pass_remove_inplace_ops", [](Graph& graph) { remove_inplace_ops(graph); }},
      {"_jit_pass_remove_expands", graph::remove_expands},
      {"_jit_pass_erase_shape_information", graph::erase_shapes},
      {"_jit_pass_fuse_linear", graph::fuse_linear},
      {"_jit_pass_specialize_autogradzero", graph::specialize_autograd_zero},
  };
  for (const auto& entry : passes) {
    module.def(
        entry.first, [pass = entry.second](Graph& graph) { pass(linted(graph)); }, "graph"_a);
  }
}

void bind_rewrites(nb::module_& module) {
  module.def("_jit_pass_pattern_based_rewrite", [](const nb::object& owner) {
    edit_methods(object_of(owner), [](Graph& graph) { fuse_linear(graph); });
    return owner;
  });
  module.def("_jit_pass_custom_pattern_based_rewrite",
             [](const std::string& pattern, const std::string& replacement, nb::handle owner) {
               const graph::Rewriter rewriter({graph::Rewrite{pattern, replacement}});
               edit_methods(object_of(owner), [&](Graph& graph) { rewriter.run(graph); });
             });
  module.def(
      "_jit_pass_custom_pattern_based_rewrite_graph",
      [](const std::string& pattern, const std::string& replacement, Graph& graph,
         const std::optional<nb::callable>& guard) {
        graph::Rewrite rewrite{pattern, replacement};
        if (guard) {
          rewrite.guard = [&](const graph::Match& match) {
            nb::dict values;
            for (const auto& pair : match.values)
              values[pair.first->name.c_str()] = handle_of(pair.second);
            return static_cast<bool>(nb::bool_((*guard)(values)));
          };
        }
        graph::Rewriter({rewrite}).run(linted(graph));
      },
      "pattern"_a, "replacement"_a, "graph"_a, nb::kw_only(), "guard"_a = nb::none());
}

void bind_autodiff(nb::module_& module) {
  nb::class_<Derivative>(module, "Gradient")
      .def_ro("f", &Derivative::forward)
      .def_ro("df", &Derivative::backward)
      .def_ro("f_real_outputs", &Derivative::real_outputs)
      .def_ro("df_input_vjps", &Derivative::outputs_with_gradient)
      .def_ro("df_input_captured_inputs", &Derivative::captured_inputs)
      .def_ro("df_input_captured_outputs", &Derivative::captured_outputs)
      .def_ro("df_output_vjps", &Derivative::inputs_with_gradient);
  module.def("_jit_differentiate", [](Graph& graph) { return differentiate(linted(graph)); });
  module.def(
      "_jit_pass_create_autodiff_subgraphs",
      [](Graph& graph, std::optional<int64_t> threshold) {
        create_autodiff_subgraphs(linted(graph), threshold.value_or(2), false);
      },
      "graph"_a, "threshold"_a = nb::none());
  // For each backward graph of a plan: the graph itself, and its own plans by their arguments.
  nb::borrow<nb::module_>(module.attr("_graph")).def("backward_plans", [](const Graph& plan) {
    nb::list states;
    for (const auto& executor : backward_executors(plan)) {
      nb::list plans;
      for (const graph::Executor::Entry& entry : executor->plans()) {
        plans.append(nb::make_tuple(to_text(entry.first), entry.second->graph->copy()));
      }
      states.append(nb::make_tuple(executor->fallback()->graph->copy(), plans));
    }
    return states;
  });
}

}  // namespace

void bind_passes(nb::module_& module) {
  bind_plain_passes(module);
  bind_rewrites(module);
  bind_autodiff(module);
  module.def(
      "_jit_pass_peephole",
      [](Graph& graph, bool fuses_addmm, bool ignores_shapes) {
        // No other rule reads shapes.
        peephole(linted(graph), fuses_addmm && !ignores_shapes);
      },
      "graph"_a, "addmm_fusion_enabled"_a = false, "disable_shape_peepholes"_a = false);
  module.def(
      "_jit_pass_canonicalize",
      [](Graph& graph, bool keeps_names) { return canonicalize(linted(graph), keeps_names); },
      "graph"_a, "keep_unique_names"_a = true);
  module.def("_jit_pass_lower_graph", [](Graph& graph, nb::handle owner) {
    graph::LoweredGraph lowered = lower_graph(linted(graph), object_of(owner));
    return std::pair(lowered.graph, lowered.tensors);
  });
  module.def(
      "_jit_pass_complete_shape_analysis",
      [](Graph& graph, const nb::sequence& inputs, bool with_grad) {
        analyze_shapes(linted(graph), inputs_for(graph, inputs), with_grad);
      },
      "graph"_a, "inputs"_a, "with_grad"_a = false);
  module.def("_jit_check_alias_annotation",
             [](Graph& graph, const nb::sequence& inputs, std::string_view kind) {
               check_alias_annotation(linted(graph), inputs_for(graph, inputs), kind);
             });
}

}  // namespace rushlight::python
