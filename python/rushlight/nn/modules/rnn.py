"""Recurrent layers and their cells."""

from __future__ import annotations

import warnings
from typing import Any

from rushlight import Tensor
from rushlight._C import _VariableFunctions as ops
from rushlight.nn import init
from rushlight.nn.modules.utils import Layer, new_parameter
from rushlight.nn.utils.rnn import PackedSequence

__all__ = ["GRU", "GRUCell", "LSTM", "LSTMCell", "RNN", "RNNBase", "RNNCell", "RNNCellBase"]


State = tuple[Tensor, ...]

_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}
_WEIGHTS = "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"


class _Recurrent(Layer):
    def _add_weights(self, suffix: str, inputs: int, hidden: int, device: Any, dtype: Any) -> None:
        if self.mode not in _GATES:
            raise ValueError(f"the mode must be one of {[*_GATES]}, got {self.mode!r}")
        rows = _GATES[self.mode] * self.hidden_size
        shapes = {
            "weight_ih": (rows, inputs),
            "weight_hh": (rows, hidden),
            "bias_ih": (rows,),
            "bias_hh": (rows,),
        }
        for name, shape in shapes.items():
            wanted = self.bias or len(shape) == 2
            self.register_parameter(name + suffix, new_parameter(shape, device, dtype, wanted))

    def reset_parameters(self) -> None:
        init._uniform_by_fan(self.hidden_size, *self.parameters())

    def _first_state(
        self, given: Any, input: Tensor, leading: tuple[int, ...], hidden: int
    ) -> State:
        """The given state, checked, or zeros. Only an LSTM's has a second part."""
        widths = (hidden, self.hidden_size) if self.mode == "LSTM" else (hidden,)
        shapes = [(*leading, width) for width in widths]
        if input.shape[-1] != self.input_size:
            raise RuntimeError(f"expected {self.input_size} input features, got {input.shape[-1]}")
        if given is None:
            return tuple(map(input.new_zeros, shapes))
        state = (given,) if isinstance(given, Tensor) else tuple(given)
        if (found := [tuple(part.shape) for part in state]) != shapes:
            raise RuntimeError(f"expected a hidden state of shapes {shapes}, got {found}")
        return state


class RNNBase(_Recurrent):
    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(mode=mode, input_size=input_size, hidden_size=hidden_size, bias=bias)
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        if hidden_size <= 0 or num_layers <= 0 or not 0 <= dropout <= 1:
            raise ValueError(
                f"{mode}: one of {hidden_size=}, {num_layers=}, {dropout=} is out of range"
            )
        if not 0 <= proj_size < (hidden_size if mode == "LSTM" else 1):
            raise ValueError(f"only an LSTM takes proj_size, below {hidden_size=}; got {proj_size}")
        if dropout and num_layers == 1:
            warnings.warn("dropout acts between layers, and there is only one", stacklevel=3)
        hidden = proj_size or hidden_size
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            for suffix in suffixes:
                inputs = hidden * len(suffixes) if layer else input_size
                self._add_weights(suffix, inputs, hidden, device, dtype)
                projection = new_parameter((proj_size, hidden_size), device, dtype, proj_size > 0)
                self.register_parameter("weight_hr" + suffix, projection)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _weights(self, suffix: str) -> list[Any]:
        return [getattr(self, name + suffix, None) for name in _WEIGHTS]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        return [[x for x in self._weights(suffix) if x is not None] for suffix in suffixes]

    @property
    def _all_weights(self) -> list[list[str]]:
        """The names of `all_weights`, by which programs find the biases to initialise."""
        kinds = [*_WEIGHTS[: 4 if self.bias else 2], *_WEIGHTS[4:] * bool(self.proj_size)]
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        return [[kind + suffix for kind in kinds] for suffix in suffixes]

    def flatten_parameters(self) -> None:
        """A hint for cuDNN; on a CPU the weights are used where they lie."""

    def _run(self, inputs: list[Tensor], state: State, *layout: bool) -> tuple[Tensor, State]:
        weights = [weight for sweep in self.all_weights for weight in sweep]
        options = self.bias, self.num_layers, self.dropout, self.training, self.bidirectional
        first = state if self.mode == "LSTM" else state[0]
        results = getattr(ops, self.mode.lower())(*inputs, first, weights, *options, *layout)
        return results[0], results[1:]

    def _forward_packed(self, input: PackedSequence, hx: Any, sweeps: int) -> tuple[Any, State]:
        # As the size of a tensor, it stays a run-time value in a trace.
        first: Any = input.batch_sizes[0]
        batch = input.data.narrow(0, 0, first).size(0)
        hidden = self.proj_size or self.hidden_size
        state = self._first_state(hx, input.data, (sweeps, batch), hidden)
        if input.sorted_indices is not None:
            state = tuple(part[:, input.sorted_indices] for part in state)
        rows, state = self._run([input.data, input.batch_sizes], state)
        if input.unsorted_indices is not None:
            state = tuple(part[:, input.unsorted_indices] for part in state)
        return input._replace(data=rows), state

    def _forward_padded(self, input: Tensor, hx: Any, sweeps: int) -> tuple[Any, State]:
        if input.dim() not in (2, 3):
            raise ValueError(f"{self.mode}: expected 2D or 3D input, got {input.dim()}D")
        batch = () if input.dim() == 2 else (input.shape[0 if self.batch_first else 1],)
        state = self._first_state(hx, input, (sweeps, *batch), self.proj_size or self.hidden_size)
        if batch:
            return self._run([input], state, self.batch_first)
        output, state = self._run([input[:, None]], tuple(x[:, None] for x in state), False)
        return output[:, 0], tuple(part[:, 0] for part in state)

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        run: Any = (
            self._forward_packed if isinstance(input, PackedSequence) else self._forward_padded
        )
        output, state = run(input, hx, self.num_layers * (1 + self.bidirectional))
        return output, state if self.mode == "LSTM" else state[0]

    def extra_repr(self) -> str:
        changed = self._changed(proj_size=0, num_layers=1, bias=True, batch_first=False)
        changed += self._changed(dropout=0, bidirectional=False)
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *changed])


class RNN(RNNBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        mode = f"RNN_{nonlinearity.upper()}"
        super().__init__(mode, input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(RNNBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class RNNCellBase(_Recurrent):
    nonlinearity = "tanh"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size=input_size, hidden_size=hidden_size, bias=bias)
        self._add_weights("", input_size, hidden_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if input.dim() not in (1, 2):
            raise ValueError(f"{type(self).__name__}: expected 1D or 2D input, got {input.dim()}D")
        state = self._first_state(hx, input, tuple(input.shape[:-1]), self.hidden_size)
        if input.dim() == 1:
            state = self._step(input[None], tuple(part[None] for part in state))
            state = tuple(part[0] for part in state)
        else:
            state = self._step(input, state)
        return state if self.mode == "LSTM" else state[0]

    def _step(self, input: Tensor, state: State) -> State:
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        if self.mode == "LSTM":
            return ops.lstm_cell(input, state, *weights)
        return (getattr(ops, f"{self.mode.lower()}_cell")(input, state[0], *weights),)

    def extra_repr(self) -> str:
        changed = self._changed(bias=True, nonlinearity="tanh")
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *changed])


class RNNCell(RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)

    @property
    def mode(self) -> str:
        return f"RNN_{self.nonlinearity.upper()}"


class LSTMCell(RNNCellBase):
    mode = "LSTM"


class GRUCell(RNNCellBase):
    mode = "GRU"
