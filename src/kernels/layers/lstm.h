// All the steps of one LSTM layer in one direction, with the recurrent weight packed once.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

// Arrays are contiguous, and no size is zero. Gates come in the order input, forget, cell, output.
struct LstmSweep {
  int64_t steps;
  int64_t batch;
  int64_t size;
  bool reversed;
  const float* weight;      // (4 size, size)
  const float* first_cell;  // (batch, size)
};

// Each is (steps, batch, size), and the gates, which are activated, are four times as wide.
template <class T>
struct LstmStates {
  T* hiddens;
  T* cells;
  T* gates;
};

void sweep_lstm(const LstmSweep& sweep, const float* from_input, const float* first_hidden,
                const LstmStates<float>& states);

// Writes the gradients of the gates before their activation, and of the first hidden state and
// cell. A null array among `grads` stands for zeros.
void sweep_lstm_backward(const LstmSweep& sweep, const float* cells, const float* gates,
                         const LstmStates<const float>& grads, const LstmStates<float>& results);

}  // namespace rushlight::kernels
