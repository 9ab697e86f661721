"""Recurrent layers and their cells."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.modules.utils import Layer, new_parameter
from rushlight.nn.utils.rnn import PackedSequence

__all__ = ["GRU", "GRUCell", "LSTM", "LSTMCell", "RNN", "RNNBase", "RNNCell", "RNNCellBase"]


State = tuple[Tensor, ...]
# A step takes the projected input, the projected hidden state and the state, and gives the next.
Step = Callable[[Tensor, Tensor, State], State]


def _lstm_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    admit, keep, candidate, emit = (from_input + from_hidden).chunk(4, -1)
    cell = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell


def _gru_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    size = state[0].shape[-1]
    (gates, new), (hidden_gates, hidden_new) = (
        x.split(2 * size, -1) for x in (from_input, from_hidden)
    )
    reset, keep = (gates + hidden_gates).sigmoid().chunk(2, -1)
    candidate = (new + reset * hidden_new).tanh()
    return (candidate + keep * (state[0] - candidate),)


# Each mode's number of gates, and its step.
_MODES: dict[str, tuple[int, Step]] = {
    "LSTM": (4, _lstm_step),
    "GRU": (3, _gru_step),
    "RNN_TANH": (1, lambda x, h, state: ((x + h).tanh(),)),
    "RNN_RELU": (1, lambda x, h, state: ((x + h).relu(),)),
}


class _Recurrent(Layer):
    def _add_weights(self, suffix: str, inputs: int, hidden: int, device: Any, dtype: Any) -> None:
        if self.mode not in _MODES:
            raise ValueError(f"the mode must be one of {[*_MODES]}, got {self.mode!r}")
        rows = _MODES[self.mode][0] * self.hidden_size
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
        names = "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"
        return [getattr(self, name + suffix, None) for name in names]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        return [[x for x in self._weights(suffix) if x is not None] for suffix in suffixes]

    def flatten_parameters(self) -> None:
        """A hint for cuDNN; on a CPU the weights are used where they lie."""

    def _sweep(
        self, rows: Tensor, sizes: list[int], state: State, suffix: str
    ) -> tuple[Tensor, State]:
        """One layer in one direction, over packed rows; `sizes` counts the rows of each step."""
        weight_ih, weight_hh, bias_ih, bias_hh, projection = self._weights(suffix)
        advance, direction = _MODES[self.mode][1], -1 if suffix.endswith("reverse") else 1
        batch, outputs = sizes[0], []
        for from_input in F.linear(rows, weight_ih, bias_ih).split(sizes)[::direction]:
            count = from_input.shape[0]
            live = state if count == batch else tuple(part[:count] for part in state)
            live = advance(from_input, F.linear(live[0], weight_hh, bias_hh), live)
            if projection is not None:
                live = F.linear(live[0], projection), live[1]
            outputs.append(live[0])
            if count < batch:  # Sequences that have ended, or not yet begun, keep their state.
                live = tuple(
                    rushlight.cat([a, b[count:]]) for a, b in zip(live, state, strict=True)
                )
            state = live
        return rushlight.cat(outputs[::direction]), state

    def _run(self, rows: Tensor, sizes: list[int], first: State) -> tuple[Tensor, State]:
        finals: list[State] = []
        for layer in range(self.num_layers):
            if layer:
                rows = F.dropout(rows, self.dropout, self.training)
            outputs = []
            for suffix in self._suffixes(layer):
                start = tuple(part[len(finals)] for part in first)
                output, final = self._sweep(rows, sizes, start, suffix)
                outputs.append(output)
                finals.append(final)
            rows = rushlight.cat(outputs, 1) if self.bidirectional else outputs[0]
        return rows, tuple(map(rushlight.stack, zip(*finals, strict=True)))

    def _forward_packed(self, input: PackedSequence, hx: Any, sweeps: int) -> tuple[Any, State]:
        sizes, hidden = input.batch_sizes.tolist(), self.proj_size or self.hidden_size
        state = self._first_state(hx, input.data, (sweeps, sizes[0]), hidden)
        if input.sorted_indices is not None:
            state = tuple(part[:, input.sorted_indices] for part in state)
        rows, state = self._run(input.data, sizes, state)
        if input.unsorted_indices is not None:
            state = tuple(part[:, input.unsorted_indices] for part in state)
        return input._replace(data=rows), state

    def _forward_padded(self, input: Tensor, hx: Any, sweeps: int) -> tuple[Any, State]:
        if input.dim() not in (2, 3):
            raise ValueError(f"{self.mode}: expected 2D or 3D input, got {input.dim()}D")
        flipped = self.batch_first and input.dim() == 3
        input = input.transpose(0, 1) if flipped else input
        if not (steps := input.shape[0]):
            raise RuntimeError(f"{self.mode}: the sequence is empty")
        leading, hidden = (sweeps, *input.shape[1:-1]), self.proj_size or self.hidden_size
        batch = input.shape[1] if input.dim() == 3 else 1
        first = self._first_state(hx, input, leading, hidden)
        first = tuple(part.reshape(sweeps, batch, part.shape[-1]) for part in first)
        rows, state = self._run(input.flatten(0, -2), [batch] * steps, first)
        output = rows.unflatten(0, input.shape[:-1])
        state = tuple(part.view(*leading, part.shape[-1]) for part in state)
        return output.transpose(0, 1) if flipped else output, state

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
        from_input = F.linear(input, self.weight_ih, self.bias_ih)
        from_hidden = F.linear(state[0], self.weight_hh, self.bias_hh)
        state = _MODES[self.mode][1](from_input, from_hidden, state)
        return state if self.mode == "LSTM" else state[0]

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
