// StableHLO export, and the arrays behind rushlight.xla's op builder.
#include "bindings/casters.h"
#include "export/stablehlo/arrays.h"
#include "export/stablehlo/export.h"
#include "ops/table.h"

namespace rushlight::python {
namespace {

using stablehlo::Array;
using stablehlo::Arrays;
using stablehlo::Builder;
using stablehlo::Program;
using List = const std::vector<int64_t>&;

auto body_of(const Program& program, Builder& builder) {
  return [&](const Arrays& inputs) { return builder.inline_call(program, inputs); };
}

// An Array does not keep its Builder alive: the Python object around it does.
void bind_builder(nb::module_& module) {
  nb::class_<Program>(module, "Program")
      .def("text", [](const Program& self) { return to_text(self); })
      .def_prop_ro("input_count", [](const Program& self) { return self.main.parameters.size(); });
  nb::class_<Array>(module, "Array")
      .def_prop_ro("sizes",
                   [](Array self) { return std::vector(self.sizes().begin(), self.sizes().end()); })
      .def_prop_ro("dtype", &Array::dtype);
  nb::class_<Builder>(module, "Builder")
      .def(nb::init<>())
      .def_rw("full_precision", &Builder::full_precision)
      .def("parameter",
           [](Builder& self, List sizes, DType dtype) {
             return self.parameter({Ints(sizes), dtype});
           })
      .def("constant", [](Builder& self, const Tensor& values) { return self.constant(values); })
      .def("iota", [](Builder& self, List sizes, int64_t dim,
                      DType dtype) { return self.iota(sizes, dim, dtype); })
      .def("call", [](Builder& self, const Program& callee,
                      const Arrays& inputs) { return self.inline_call(callee, inputs); })
      .def("finish", [](const Builder& self, const Arrays& parameters, const Arrays& results) {
        return self.finish(parameters, results);
      });
}

void bind_arrays(nb::module_& module) {
  module.def("unary", stablehlo::unary)
      .def("binary", stablehlo::binary)
      .def("compare", stablehlo::compare);
  module.def("where", stablehlo::where).def("complex", stablehlo::complex);
  module.def("abs", stablehlo::abs).def("real", stablehlo::real).def("imag", stablehlo::imag);
  module.def("cast", [](Array x, DType dtype) { return stablehlo::cast(x, dtype); });
  module.def("bitcast", [](Array x, DType dtype) { return bitcast(x, dtype); });
  module.def("reshape", [](Array x, List sizes) { return stablehlo::reshape(x, sizes); });
  module.def("spread", [](Array x, List sizes, List dims) { return spread(x, sizes, dims); });
  module.def("permute", [](Array x, List dims) { return stablehlo::permute(x, dims); });
  module.def("flip", [](Array x, List dims) { return stablehlo::flip(x, dims); });
  module.def("slice", [](Array x, List starts, List limits, List steps) {
    return stablehlo::slice(x, starts, limits, steps);
  });
  module.def("dynamic_slice", [](Array x, const Arrays& starts, List sizes) {
    return dynamic_slice(x, starts, sizes);
  });
  module.def("update_slice", [](Array x, Array part, const Arrays& starts) {
    return update_slice(x, part, starts);
  });
  module.def("cat", [](const Arrays& parts, int64_t dim) { return stablehlo::cat(parts, dim); });
  module.def("pad", [](Array x, Array value, List before, List after, List between) {
    return stablehlo::pad(x, value, before, after, between);
  });
  module.def("dot", [](Array a, Array b, List a_summed, List b_summed, List a_batch, List b_batch) {
    return stablehlo::dot(a, b, a_summed, b_summed, a_batch, b_batch);
  });
  module.def(
      "convolve", [](Array x, Array kernel, List stride, List before, List after, int64_t groups) {
        const Dims ones(std::ssize(stride), 1);
        return convolve(x, kernel, {Ints(stride), Ints(before), Ints(after), ones, ones}, groups);
      });
}

void bind_higher_order(nb::module_& module) {
  module.def("map", [](const Arrays& inputs, const Program& body) {
    return stablehlo::map(inputs, body_of(body, inputs.at(0).builder()));
  });
  module.def(
      "reduce", [](const Arrays& inputs, const Arrays& initial, List dims, const Program& body) {
        return stablehlo::reduce(inputs, initial, dims, body_of(body, inputs.at(0).builder()));
      });
  module.def("sort", [](const Arrays& inputs, int64_t dim, const Program& is_before) {
    return stablehlo::sort(inputs, dim, body_of(is_before, inputs.at(0).builder()));
  });
  module.def("loop", [](const Arrays& state, const Program& goes_on, const Program& body) {
    Builder& builder = state.at(0).builder();
    return loop(state, body_of(goes_on, builder), body_of(body, builder));
  });
  module.def("branch", [](Array condition, const Program& first, const Arrays& first_inputs,
                          const Program& second, const Arrays& second_inputs) {
    Builder& builder = condition.builder();
    return branch(
        condition, [&](const Arrays& /*none*/) { return builder.inline_call(first, first_inputs); },
        [&](const Arrays& /*none*/) { return builder.inline_call(second, second_inputs); });
  });
}

// The names of the operators that have no decomposition, and are neither views nor derived forms.
nb::set primitives() {
  nb::set names;
  for (const OpDef* op : all_ops()) {
    const bool is_derived = op->functional && op->functional->kernel;
    if (!op->decomposition && !op->is_view && !is_derived) names.add(op->schema.name);
  }
  return names;
}

}  // namespace

void bind_stablehlo(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("_stablehlo");
  bind_builder(module);
  bind_arrays(module);
  bind_higher_order(module);
  module.def("primitives", primitives);
  module.def("trace", [](const nb::callable& function, const std::vector<Tensor>& inputs,
                         bool full_precision) {
    return stablehlo::trace_program(
        inputs, [&] { return nb::cast<std::vector<Tensor>>(function()); }, full_precision);
  });
}

}  // namespace rushlight::python
