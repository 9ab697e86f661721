#include "kernels/layers/lstm.h"

#include <algorithm>

#include "core/threads.h"
#include "kernels/packed_gemm.h"
#include "kernels/pointwise.h"

namespace rushlight::kernels {
namespace {

// Sequences do not depend on each other, so a thread with enough of them never waits for another.
// With fewer, the threads share each step's product.
void for_sequences(const LstmSweep& s, FunctionRef<void(int64_t, int64_t)> body) {
  if (s.batch < kTileRows * num_threads()) return body(0, s.batch);
  parallel_for(s.batch, grain_for(s.steps * s.size * s.size), body);
}

// Of the sequence `row`, at the step that is taken as number `turn`.
int64_t offset_of(const LstmSweep& s, int64_t turn, int64_t row) {
  return ((s.reversed ? s.steps - 1 - turn : turn) * s.batch + row) * s.size;
}

const float* state_before(const LstmSweep& s, int64_t turn, int64_t row, const float* first,
                          const float* all) {
  return turn == 0 ? first + row * s.size : all + offset_of(s, turn - 1, row);
}

void apply(PointwiseLoop* loop, float* out, const float* in, int64_t count) {
  loop(out, &in, count);
}

void step(int64_t n, const float* earlier, float* gates, float* cell, float* hidden) {
  apply(sigmoid, gates, gates, 2 * n);
  apply(tanh, gates + 2 * n, gates + 2 * n, n);
  apply(sigmoid, gates + 3 * n, gates + 3 * n, n);
  for (int64_t j = 0; j < n; ++j) cell[j] = gates[n + j] * earlier[j] + gates[j] * gates[2 * n + j];
  apply(tanh, hidden, cell, n);
  for (int64_t j = 0; j < n; ++j) hidden[j] *= gates[3 * n + j];
}

// Leaves in `of_cell` the gradient of the earlier cell.
void step_backward(int64_t n, const float* earlier, const float* cell, const float* gates,
                   const float* of_gates, const float* of_hidden, float* __restrict of_cell,
                   float* __restrict out) {
  apply(tanh, out + 3 * n, cell, n);
  for (int64_t j = 0; j < n; ++j) {
    const float squashed = out[3 * n + j];
    of_cell[j] += of_hidden[j] * gates[3 * n + j] * (1 - squashed * squashed);
    out[3 * n + j] = of_hidden[j] * squashed;
  }
  for (int64_t j = 0; j < n; ++j) {
    out[j] = of_cell[j] * gates[2 * n + j];
    out[n + j] = of_cell[j] * earlier[j];
    out[2 * n + j] = of_cell[j] * gates[j];
    of_cell[j] *= gates[n + j];
  }
  for (int64_t j = 0; of_gates && j < 4 * n; ++j) out[j] += of_gates[j];
  for (int64_t part = 0; part < 4; ++part) {
    const float* const operands[] = {out + part * n, gates + part * n};
    (part == 2 ? tanh_backward : sigmoid_backward)(out + part * n, operands, n);
  }
}

void add_to(float* total, const float* terms, int64_t offset, int64_t count) {
  for (int64_t j = 0; terms && j < count; ++j) total[j] += terms[offset + j];
}

}  // namespace

void sweep_lstm(const LstmSweep& s, const float* from_input, const float* first_hidden,
                const LstmStates<float>& states) {
  const int64_t n = s.size;
  const PackedMatrix weight({s.weight, 1, n}, n, 4 * n);
  for_sequences(s, [&](int64_t begin, int64_t end) {
    for (int64_t turn = 0; turn < s.steps; ++turn) {
      const int64_t start = 4 * offset_of(s, turn, begin);
      const PackedProduct product{
          &weight, {states.gates + start, 4 * n}, {nullptr, {from_input + start, 4 * n}}};
      const float* hidden = state_before(s, turn, begin, first_hidden, states.hiddens);
      multiply_packed({end - begin, {hidden, n}}, {&product, 1});
      for (int64_t row = begin; row < end; ++row) {
        const int64_t at = offset_of(s, turn, row);
        step(n, state_before(s, turn, row, s.first_cell, states.cells), states.gates + 4 * at,
             states.cells + at, states.hiddens + at);
      }
    }
  });
}

void sweep_lstm_backward(const LstmSweep& s, const float* cells, const float* gates,
                         const LstmStates<const float>& grads, const LstmStates<float>& results) {
  const int64_t n = s.size;
  const PackedMatrix weight({s.weight, n, 1}, 4 * n, n);
  for_sequences(s, [&](int64_t begin, int64_t end) {
    float* const of_hiddens = results.hiddens + begin * n;
    float* const of_cells = results.cells + begin * n;
    const int64_t count = (end - begin) * n;
    std::fill_n(of_hiddens, count, 0.0F);
    std::fill_n(of_cells, count, 0.0F);
    for (int64_t turn = s.steps - 1; turn >= 0; --turn) {
      const int64_t start = offset_of(s, turn, begin);
      add_to(of_hiddens, grads.hiddens, start, count);
      add_to(of_cells, grads.cells, start, count);
      for (int64_t row = begin; row < end; ++row) {
        const int64_t at = offset_of(s, turn, row);
        step_backward(n, state_before(s, turn, row, s.first_cell, cells), cells + at,
                      gates + 4 * at, grads.gates ? grads.gates + 4 * at : nullptr,
                      results.hiddens + row * n, results.cells + row * n, results.gates + 4 * at);
      }
      const PackedProduct product{&weight, {of_hiddens, n}};
      multiply_packed({end - begin, {results.gates + 4 * start, 4 * n}}, {&product, 1});
    }
  });
}

}  // namespace rushlight::kernels
