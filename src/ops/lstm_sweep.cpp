// The recurrence of one float32 LSTM layer as a single operator.
#include <algorithm>
#include <tuple>
#include <vector>

#include "kernels/layers/lstm.h"
#include "ops/define.h"

namespace rushlight {
namespace {

using Triple = std::tuple<Tensor, Tensor, Tensor>;

// Returns the shape of a state at all the steps.
Dims checked_sizes(const Tensor& gates, const Tensor& cell, const Tensor& weight) {
  check(gates.dim() == 3 && gates.numel() > 0 && gates.size(2) % 4 == 0,
        "expected gates of (steps, batch, 4 * features) with no size of zero, but got {}",
        gates.sizes());
  const int64_t size = gates.size(2) / 4;
  check(cell.sizes() == Ints{gates.size(1), size} && weight.sizes() == Ints{4 * size, size},
        "a cell of shape {} and a weight of {} do not fit gates of {}", cell.sizes(),
        weight.sizes(), gates.sizes());
  return {gates.size(0), gates.size(1), size};
}

Tensor packed_floats(const Tensor& tensor) {
  if (tensor.dtype() != DType::Float32) fail_unsupported(tensor.dtype());
  return contiguous(tensor);
}

Triple sweep(const Tensor& from_input, const Tensor& hidden, const Tensor& cell,
             const Tensor& weight, bool reversed) {
  const Dims sizes = checked_sizes(from_input, cell, weight);
  check(hidden.sizes() == cell.sizes(), "a hidden state of shape {} does not fit a cell of {}",
        hidden.sizes(), cell.sizes());
  const Tensor x = packed_floats(from_input);
  const Tensor h = packed_floats(hidden);
  const Tensor c = packed_floats(cell);
  const Tensor w = packed_floats(weight);
  const Tensor hiddens = allocate(sizes, x.options());
  const Tensor cells = allocate(sizes, x.options());
  const Tensor gates = allocate(x.sizes(), x.options());
  if (gates.has_data()) {
    kernels::sweep_lstm({sizes[0], sizes[1], sizes[2], reversed, w.data<float>(), c.data<float>()},
                        x.data<float>(), h.data<float>(),
                        {hiddens.data<float>(), cells.data<float>(), gates.data<float>()});
  }
  return {hiddens, cells, gates};
}

// The state that each step began with.
Tensor states_before(const Tensor& first, const Tensor& all, bool reversed) {
  const Tensor rest = narrow(all, 0, reversed ? 1 : 0, all.size(0) - 1);
  return reversed ? cat({rest, unsqueeze(first, 0)}) : cat({unsqueeze(first, 0), rest});
}

Dims checked_backward(const Tensor& of_hiddens, const Tensor& of_cells, const Tensor& of_gates,
                      const Tensor& cell, const Tensor& cells, const Tensor& gates,
                      const Tensor& weight) {
  Dims sizes = checked_sizes(gates, cell, weight);
  check(cells.sizes() == Ints(sizes) && of_hiddens.sizes() == cells.sizes() &&
            of_cells.sizes() == cells.sizes() && of_gates.sizes() == gates.sizes(),
        "shapes {}, {}, {} and {} do not come from gates of {}", of_hiddens.sizes(),
        of_cells.sizes(), of_gates.sizes(), cells.sizes(), gates.sizes());
  return sizes;
}

Triple gradients_by_formula(const Tensor& of_hiddens, const Tensor& of_cells,
                            const Tensor& of_gates, const Tensor& cell, const Tensor& cells,
                            const Tensor& gates, const Tensor& weight, bool reversed) {
  const Dims sizes = checked_backward(of_hiddens, of_cells, of_gates, cell, cells, gates, weight);
  const std::vector<Tensor> earlier = unbind(states_before(cell, cells, reversed));
  const std::vector<Tensor> squashed = unbind(tanh(cells));
  const std::vector<Tensor> opened = unbind(gates);
  const std::vector<Tensor> to_hidden = unbind(of_hiddens);
  const std::vector<Tensor> to_cell = unbind(of_cells);
  std::vector<Tensor> steps = unbind(of_gates);
  Tensor of_hidden = zeros(cell.sizes(), cell.options());
  Tensor of_cell = of_hidden;
  for (int64_t turn = 0; turn < sizes[0]; ++turn) {
    const int64_t i = reversed ? turn : sizes[0] - 1 - turn;
    const std::vector<Tensor> open = chunk(opened[i], 4, 1);
    const std::vector<Tensor> direct = chunk(steps[i], 4, 1);
    of_hidden = of_hidden + to_hidden[i];
    of_cell = of_cell + to_cell[i] + tanh_backward(of_hidden * open[3], squashed[i]);
    steps[i] = cat({sigmoid_backward(addcmul(direct[0], of_cell, open[2]), open[0]),
                    sigmoid_backward(addcmul(direct[1], of_cell, earlier[i]), open[1]),
                    tanh_backward(addcmul(direct[2], of_cell, open[0]), open[2]),
                    sigmoid_backward(addcmul(direct[3], of_hidden, squashed[i]), open[3])},
                   1);
    of_cell = of_cell * open[1];
    of_hidden = mm(steps[i], weight);
  }
  return {stack(steps), of_hidden, of_cell};
}

// The gradient of an unused result is one zero, broadcast.
Tensor unless_zero(const Tensor& grad) {
  const bool is_zero = grad.dtype() == DType::Float32 && grad.has_data() &&
                       std::ranges::count(grad.strides(), 0) == grad.dim() &&
                       *grad.data<float>() == 0;
  return is_zero ? Tensor() : packed_floats(grad);
}

Triple gradients_in_one_sweep(const Tensor& of_hiddens, const Tensor& of_cells,
                              const Tensor& of_gates, const Tensor& cell, const Tensor& cells,
                              const Tensor& gates, const Tensor& weight, bool reversed) {
  const Dims sizes = checked_backward(of_hiddens, of_cells, of_gates, cell, cells, gates, weight);
  const Tensor grads[] = {unless_zero(of_hiddens), unless_zero(of_cells), unless_zero(of_gates)};
  const Tensor first = packed_floats(cell);
  const Tensor all = packed_floats(cells);
  const Tensor opened = packed_floats(gates);
  const Tensor w = packed_floats(weight);
  const Tensor of_input = allocate(gates.sizes(), gates.options());
  const Tensor of_hidden = allocate(cell.sizes(), gates.options());
  const Tensor of_cell = allocate(cell.sizes(), gates.options());
  if (of_input.has_data()) {
    const auto data_of = [](const Tensor& x) { return x.defined() ? x.data<float>() : nullptr; };
    kernels::sweep_lstm_backward(
        {sizes[0], sizes[1], sizes[2], reversed, w.data<float>(), first.data<float>()},
        all.data<float>(), opened.data<float>(),
        {data_of(grads[0]), data_of(grads[1]), data_of(grads[2])},
        {of_hidden.data<float>(), of_cell.data<float>(), of_input.data<float>()});
  }
  return {of_input, of_hidden, of_cell};
}

}  // namespace

// The cells and gates have gradients too, which gives the higher orders.
const Op lstm_sweep_op =
    primitive(
        "_lstm_sweep(Tensor from_input, Tensor hidden, Tensor cell, Tensor weight, bool reversed) "
        "-> (Tensor hiddens, Tensor cells, Tensor gates)",
        sweep)
        .gradient("from_input, hidden, cell, weight",
                  "grad_hiddens, grad_cells, grad_gates, hidden, cell, weight, hiddens, cells, "
                  "gates, reversed, needed",
                  [](const Tensor& of_hiddens, const Tensor& of_cells, const Tensor& of_gates,
                     const Tensor& hidden, const Tensor& cell, const Tensor& weight,
                     const Tensor& hiddens, const Tensor& cells, const Tensor& gates, bool reversed,
                     Needed needed) {
                    const auto [of_input, of_hidden, of_cell] = _lstm_sweep_backward(
                        of_hiddens, of_cells, of_gates, cell, cells, gates, weight, reversed);
                    Tensor of_weight;
                    if (needed[3]) {
                      of_weight = mm(t(flatten(of_input, 0, 1)),
                                     flatten(states_before(hidden, hiddens, reversed), 0, 1));
                    }
                    return std::tuple(of_input, of_hidden, of_cell, of_weight);
                  })
        .internal();

const Op lstm_sweep_backward_op =
    composite(
        "_lstm_sweep_backward(Tensor grad_hiddens, Tensor grad_cells, Tensor grad_gates, Tensor "
        "cell, Tensor cells, Tensor gates, Tensor weight, bool reversed) -> (Tensor, Tensor, "
        "Tensor)",
        gradients_by_formula)
        .kernel(gradients_in_one_sweep)
        .internal();

}  // namespace rushlight
