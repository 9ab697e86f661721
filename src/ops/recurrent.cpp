// Recurrent cells, and the layers that sweep them over padded or packed sequences.
#include <algorithm>
#include <array>
#include <vector>

#include "ops/define.h"

namespace rushlight {
namespace {

// Only an LSTM has a cell.
struct State {
  Tensor hidden;
  Tensor cell;
};

struct Mode {
  int64_t gates;
  // Takes the projections of the input and of the hidden state.
  State (*step)(const Tensor& from_input, const Tensor& from_hidden, const State& state);
};

State lstm_step(const Tensor& from_input, const Tensor& from_hidden, const State& state) {
  const Tensor gates = from_input + from_hidden;
  const int64_t size = state.cell.size(1);
  // One sweep over whole rows costs less than three over their parts.
  const std::vector<Tensor> open = split_with_sizes(sigmoid(gates), {size, size, size, size}, 1);
  const Tensor cell =
      addcmul(open[1] * state.cell, open[0], tanh(narrow(gates, 1, 2 * size, size)));
  return {open[3] * tanh(cell), cell};
}

State gru_step(const Tensor& from_input, const Tensor& from_hidden, const State& state) {
  const int64_t size = state.hidden.size(1);
  const std::vector<Tensor> x = split_with_sizes(from_input, {2 * size, size}, 1);
  const std::vector<Tensor> h = split_with_sizes(from_hidden, {2 * size, size}, 1);
  const std::vector<Tensor> open = split_with_sizes(sigmoid(x[0] + h[0]), {size, size}, 1);
  const Tensor candidate = tanh(addcmul(x[1], open[0], h[1]));
  return {addcmul(candidate, open[1], state.hidden - candidate), {}};
}

State tanh_step(const Tensor& from_input, const Tensor& from_hidden, const State& /*state*/) {
  return {tanh(from_input + from_hidden), {}};
}

State relu_step(const Tensor& from_input, const Tensor& from_hidden, const State& /*state*/) {
  return {relu(from_input + from_hidden), {}};
}

constexpr Mode kLstm{4, lstm_step};
constexpr Mode kGru{3, gru_step};
constexpr Mode kTanh{1, tanh_step};
constexpr Mode kRelu{1, relu_step};

State lstm_state(Tensors hx) {
  check(hx.size() == 2, "expected a hidden state and a cell state, but got {} tensors", hx.size());
  return {hx[0], hx[1]};
}

template <class Change>
State each_part(const State& state, const Change& change) {
  return {change(state.hidden), state.cell.defined() ? change(state.cell) : Tensor()};
}

// Those of one layer in one direction. The last three are optional.
struct Weights {
  Tensor input;
  Tensor hidden;
  Tensor input_bias;
  Tensor hidden_bias;
  Tensor projection;
};

// Broadcasting would otherwise hide most of these mistakes.
void check_step(const Mode& mode, int64_t batch, const State& state, const Weights& weights) {
  const Tensor& gated = state.cell.defined() ? state.cell : state.hidden;
  for (const Tensor& part : {state.hidden, gated}) {
    check(part.dim() == 2 && part.size(0) == batch,
          "expected a state for a batch of {}, but got shape {}", batch, part.sizes());
  }
  for (const Tensor& weight : {weights.input, weights.hidden}) {
    check(weight.dim() == 2 && weight.size(0) == mode.gates * gated.size(1),
          "expected weights with {} rows for a state of {}, but got shape {}",
          mode.gates * gated.size(1), gated.sizes(), weight.sizes());
  }
}

State run_cell(const Mode& mode, const Tensor& input, const State& state, const Weights& weights) {
  check(input.dim() == 2, "expected an input of (batch, features), but got {}", input.sizes());
  check_step(mode, input.size(0), state, weights);
  return mode.step(linear(input, weights.input, weights.input_bias),
                   linear(state.hidden, weights.hidden, weights.hidden_bias), state);
}

// A stack of layers.
struct Network {
  Mode mode;
  Tensors parameters;
  bool has_biases;
  int64_t layers;
  double dropout;
  bool train;
  bool bidirectional;

  int64_t directions() const { return bidirectional ? 2 : 1; }

  Weights weights(int64_t sweep) const {
    const int64_t sweeps = checked_mul(layers, directions());
    const int64_t plain = has_biases ? 4 : 2;
    const int64_t each = parameters.size() / sweeps;
    const bool projects = mode.step == lstm_step && each == plain + 1;
    check(each * sweeps == parameters.size() && (each == plain || projects),
          "expected {} parameters for each of {} layers and directions, but got {} in all", plain,
          sweeps, parameters.size());
    const Tensor* own = &parameters[sweep * each];
    return {own[0], own[1], has_biases ? own[2] : Tensor(), has_biases ? own[3] : Tensor(),
            projects ? own[plain] : Tensor()};
  }
};

// A network's rows of output, and its last state.
struct Outcome {
  Tensor rows;
  State state;
};

// Packing the weight takes about as long as one step. Tracers, transforms and other devices are
// shown the steps.
bool sweeps_at_once(const Tensor& rows, Ints sizes, const State& state, const Weights& weights) {
  constexpr int64_t kLeastSteps = 4;
  constexpr LayerSet kUnaffected = bit(Layer::Observers) | bit(Layer::Autograd);
  const auto is_plain = [](const Tensor& x) {
    return !x.defined() || (x.dtype() == DType::Float32 && (x.layers() & ~kUnaffected) == 0);
  };
  const auto fits = [&](const Tensor& bias) {
    return !bias.defined() || bias.sizes() == Ints{weights.hidden.size(0)};
  };
  return state.cell.defined() && !weights.projection.defined() && sizes.size() >= kLeastSteps &&
         sizes.back() == sizes[0] && state.cell.numel() > 0 &&
         rows.size(0) == sizes.size() * sizes[0] && fits(weights.input_bias) &&
         fits(weights.hidden_bias) &&
         (thread_layers.included & ~thread_layers.excluded & ~kUnaffected) == 0 &&
         std::ranges::all_of(std::array{rows, state.hidden, state.cell, weights.input,
                                        weights.hidden, weights.input_bias, weights.hidden_bias},
                             is_plain);
}

Outcome sweep_at_once(const Tensor& rows, int64_t steps, const State& state, const Weights& weights,
                      bool reversed) {
  const Tensor bias =
      weights.input_bias.defined() ? weights.input_bias + weights.hidden_bias : Tensor();
  const Tensor from_input = unflatten(linear(rows, weights.input, bias), 0, {steps, -1});
  const auto [hiddens, cells, gates] =
      _lstm_sweep(from_input, state.hidden, state.cell, weights.hidden, reversed);
  const int64_t last = reversed ? 0 : steps - 1;
  // Users change the output in place, as with dropout, and backward needs the states as they were.
  return {flatten(hiddens.requires_grad() ? clone(hiddens) : hiddens, 0, 1),
          {select(hiddens, 0, last), select(cells, 0, last)}};
}

// One layer in one direction. `sizes` counts the rows of each step.
Outcome sweep(const Mode& mode, const Tensor& rows, Ints sizes, State state, const Weights& weights,
              bool reversed) {
  const int64_t batch = sizes[0];
  check_step(mode, batch, state, weights);
  if (sweeps_at_once(rows, sizes, state, weights)) {
    return sweep_at_once(rows, sizes.size(), state, weights, reversed);
  }
  // Each step's output takes the place of its input.
  std::vector<Tensor> steps = split(linear(rows, weights.input, weights.input_bias), sizes);
  for (int64_t i = 0; i < sizes.size(); ++i) {
    Tensor& step = steps[reversed ? sizes.size() - 1 - i : i];
    const int64_t count = step.size(0);
    State live = each_part(state, [&](const Tensor& part) {
      return count < batch ? narrow(part, 0, 0, count) : part;
    });
    live = mode.step(step, linear(live.hidden, weights.hidden, weights.hidden_bias), live);
    if (weights.projection.defined()) live.hidden = linear(live.hidden, weights.projection);
    step = live.hidden;
    // Sequences that have ended, or not yet begun, keep their state.
    const auto merged = [&](const Tensor& next, const Tensor& kept) {
      if (count == batch || !next.defined()) return next;
      return cat({next, narrow(kept, 0, count, batch - count)});
    };
    state = {merged(live.hidden, state.hidden), merged(live.cell, state.cell)};
  }
  return {cat(steps), state};
}

Outcome run_rows(const Network& network, Tensor rows, Ints sizes, const State& first) {
  check(network.layers > 0, "expected at least one layer, but got {}", network.layers);
  check(!sizes.empty(), "the sequence is empty");
  const int64_t sweeps = checked_mul(network.layers, network.directions());
  for (const Tensor& part : {first.hidden, first.cell}) {
    if (!part.defined()) continue;
    check(part.dim() == 3 && part.size(0) == sweeps,
          "expected a state of ({}, batch, features), but got {}", sweeps, part.sizes());
  }
  std::vector<Tensor> hidden;
  std::vector<Tensor> cells;
  for (int64_t layer = 0; layer < network.layers; ++layer) {
    if (layer > 0) rows = dropout(rows, network.dropout, network.train);
    std::vector<Tensor> outputs;
    for (int64_t direction = 0; direction < network.directions(); ++direction) {
      const int64_t index = std::ssize(hidden);
      const State start = each_part(first, [&](const Tensor& x) { return select(x, 0, index); });
      const Outcome swept =
          sweep(network.mode, rows, sizes, start, network.weights(index), direction == 1);
      outputs.push_back(swept.rows);
      hidden.push_back(swept.state.hidden);
      cells.push_back(swept.state.cell);
    }
    rows = network.bidirectional ? cat(outputs, 1) : outputs[0];
  }
  return {rows, {stack(hidden), first.cell.defined() ? stack(cells) : Tensor()}};
}

Outcome run_padded(const Network& network, const Tensor& input, const State& first,
                   bool batch_first) {
  check(input.dim() == 3, "expected an input of 3 dimensions, but got shape {}", input.sizes());
  const Tensor by_step = batch_first ? transpose(input, 0, 1) : input;
  const std::vector<int64_t> sizes(by_step.size(0), by_step.size(1));
  Outcome outcome = run_rows(network, flatten(by_step, 0, 1), sizes, first);
  outcome.rows = unflatten(outcome.rows, 0, {by_step.size(0), by_step.size(1)});
  if (batch_first) outcome.rows = transpose(outcome.rows, 0, 1);
  return outcome;
}

Outcome run_packed(const Network& network, const Tensor& data, const Tensor& batch_sizes,
                   const State& first) {
  check(data.dim() == 2, "expected packed data of (rows, features), but got {}", data.sizes());
  check(batch_sizes.dim() == 1 && batch_sizes.dtype() == DType::Int64 && !batch_sizes.is_meta(),
        "batch_sizes must be a vector of int64 on the CPU, but is {} of {}", batch_sizes.sizes(),
        batch_sizes.dtype());
  std::vector<int64_t> sizes;
  for (const Tensor& size : unbind(batch_sizes)) sizes.push_back(item(size).to<int64_t>());
  check(std::is_sorted(sizes.rbegin(), sizes.rend()), "batch_sizes must never grow, but is {}",
        Ints(sizes));
  return run_rows(network, data, sizes, first);
}

template <const Mode& kMode>
Tensor plain_cell(const Tensor& input, const Tensor& hx, const Tensor& w_ih, const Tensor& w_hh,
                  const Tensor& b_ih, const Tensor& b_hh) {
  return run_cell(kMode, input, {hx, {}}, {w_ih, w_hh, b_ih, b_hh, {}}).hidden;
}

template <const Mode& kMode>
std::tuple<Tensor, Tensor> plain_padded(const Tensor& input, const Tensor& hx, Tensors params,
                                        bool has_biases, int64_t layers, double dropout, bool train,
                                        bool bidirectional, bool batch_first) {
  const Network network{kMode, params, has_biases, layers, dropout, train, bidirectional};
  const Outcome outcome = run_padded(network, input, {hx, {}}, batch_first);
  return {outcome.rows, outcome.state.hidden};
}

template <const Mode& kMode>
std::tuple<Tensor, Tensor> plain_packed(const Tensor& data, const Tensor& batch_sizes,
                                        const Tensor& hx, Tensors params, bool has_biases,
                                        int64_t layers, double dropout, bool train,
                                        bool bidirectional) {
  const Network network{kMode, params, has_biases, layers, dropout, train, bidirectional};
  const Outcome outcome = run_packed(network, data, batch_sizes, {hx, {}});
  return {outcome.rows, outcome.state.hidden};
}

}  // namespace

const Op lstm_cell_op = composite(
    "lstm_cell(Tensor input, Tensor[] hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, "
    "Tensor? b_hh=None) -> (Tensor, Tensor)",
    [](const Tensor& input, Tensors hx, const Tensor& w_ih, const Tensor& w_hh, const Tensor& b_ih,
       const Tensor& b_hh) {
      const State next = run_cell(kLstm, input, lstm_state(hx), {w_ih, w_hh, b_ih, b_hh, {}});
      return std::tuple(next.hidden, next.cell);
    });

const Op lstm_op = composite(
    "lstm.input(Tensor input, Tensor[] hx, Tensor[] params, bool has_biases, int num_layers, "
    "float dropout, bool train, bool bidirectional, bool batch_first) -> (Tensor, Tensor, Tensor)",
    [](const Tensor& input, Tensors hx, Tensors params, bool has_biases, int64_t layers,
       double dropout, bool train, bool bidirectional, bool batch_first) {
      const Network network{kLstm, params, has_biases, layers, dropout, train, bidirectional};
      const Outcome outcome = run_padded(network, input, lstm_state(hx), batch_first);
      return std::tuple(outcome.rows, outcome.state.hidden, outcome.state.cell);
    });

const Op lstm_packed_op = composite(
    "lstm.data(Tensor data, Tensor batch_sizes, Tensor[] hx, Tensor[] params, bool has_biases, "
    "int num_layers, float dropout, bool train, bool bidirectional) -> (Tensor, Tensor, Tensor)",
    [](const Tensor& data, const Tensor& batch_sizes, Tensors hx, Tensors params, bool has_biases,
       int64_t layers, double dropout, bool train, bool bidirectional) {
      const Network network{kLstm, params, has_biases, layers, dropout, train, bidirectional};
      const Outcome outcome = run_packed(network, data, batch_sizes, lstm_state(hx));
      return std::tuple(outcome.rows, outcome.state.hidden, outcome.state.cell);
    });

const Op gru_cell_op = composite(
    "gru_cell(Tensor input, Tensor hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, "
    "Tensor? b_hh=None) -> Tensor",
    plain_cell<kGru>);

const Op gru_op = composite(
    "gru.input(Tensor input, Tensor hx, Tensor[] params, bool has_biases, int num_layers, "
    "float dropout, bool train, bool bidirectional, bool batch_first) -> (Tensor, Tensor)",
    plain_padded<kGru>);

const Op gru_packed_op = composite(
    "gru.data(Tensor data, Tensor batch_sizes, Tensor hx, Tensor[] params, bool has_biases, "
    "int num_layers, float dropout, bool train, bool bidirectional) -> (Tensor, Tensor)",
    plain_packed<kGru>);

const Op rnn_tanh_cell_op = composite(
    "rnn_tanh_cell(Tensor input, Tensor hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, "
    "Tensor? b_hh=None) -> Tensor",
    plain_cell<kTanh>);

const Op rnn_tanh_op = composite(
    "rnn_tanh.input(Tensor input, Tensor hx, Tensor[] params, bool has_biases, int num_layers, "
    "float dropout, bool train, bool bidirectional, bool batch_first) -> (Tensor, Tensor)",
    plain_padded<kTanh>);

const Op rnn_tanh_packed_op = composite(
    "rnn_tanh.data(Tensor data, Tensor batch_sizes, Tensor hx, Tensor[] params, bool has_biases, "
    "int num_layers, float dropout, bool train, bool bidirectional) -> (Tensor, Tensor)",
    plain_packed<kTanh>);

const Op rnn_relu_cell_op = composite(
    "rnn_relu_cell(Tensor input, Tensor hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, "
    "Tensor? b_hh=None) -> Tensor",
    plain_cell<kRelu>);

const Op rnn_relu_op = composite(
    "rnn_relu.input(Tensor input, Tensor hx, Tensor[] params, bool has_biases, int num_layers, "
    "float dropout, bool train, bool bidirectional, bool batch_first) -> (Tensor, Tensor)",
    plain_padded<kRelu>);

const Op rnn_relu_packed_op = composite(
    "rnn_relu.data(Tensor data, Tensor batch_sizes, Tensor hx, Tensor[] params, bool has_biases, "
    "int num_layers, float dropout, bool train, bool bidirectional) -> (Tensor, Tensor)",
    plain_packed<kRelu>);

}  // namespace rushlight
