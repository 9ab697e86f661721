"""Layers with int8 weights that take and give floats. Each row of input gets its own scale."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import rushlight
from rushlight import Tensor, nn
from rushlight._C import _VariableFunctions as ops
from rushlight.ao.nn.quantized import modules
from rushlight.nn.modules.rnn import RNNBase, State

__all__ = ["GRU", "LSTM", "Linear"]


class Linear(modules.Linear):
    def _get_name(self) -> str:
        return f"Dynamic{super()._get_name()}"

    def forward(self, x: Tensor) -> Tensor:
        return ops._quantized_linear(x, self._weight, self._bias, None, self.activation)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, dtype=torch.qint8, qscheme={self._weight.qscheme()}"


class _Recurrent(RNNBase):
    """Its weights are dynamic linear layers, named as the parameters were."""

    def __init__(self, model: Any, quantize: Callable[[Tensor], Tensor]) -> None:
        nn.Module.__init__(self)
        options = "mode input_size hidden_size num_layers bias batch_first dropout bidirectional "
        vars(self).update({name: getattr(model, name) for name in f"{options} proj_size".split()})
        for name, weight in model.named_parameters():
            if name.startswith("weight"):
                layer = Linear(weight.shape[1], weight.shape[0])
                bias = getattr(model, name.replace("weight", "bias"), None)
                layer.set_weight_bias(quantize(weight), bias)
                self.add_module(name, layer)

    def _get_name(self) -> str:
        return f"DynamicQuantized{self.mode}"

    def _step(self, suffix: str, gates: Tensor, state: State) -> State:
        raise NotImplementedError

    def _sweep(self, suffix: str, rows: Tensor, sizes: list[int], state: State) -> State:
        """The output and the last state. Step t has the first sizes[t] samples."""
        steps = getattr(self, "weight_ih" + suffix)(rows).split(sizes)
        order = -1 if suffix.endswith("reverse") else 1
        outputs = []
        for gates, size in zip(steps[::order], sizes[::order], strict=True):
            if size == sizes[0]:
                state = new = self._step(suffix, gates, state)
            else:
                new = self._step(suffix, gates, tuple(part[:size] for part in state))
                state = tuple(rushlight.cat([a, b[size:]]) for a, b in zip(new, state, strict=True))
            outputs.append(new[0])
        return rushlight.cat(outputs[::order]), *state

    def _run(self, inputs: list[Tensor], state: State, *layout: bool) -> tuple[Tensor, State]:
        if layout:
            padded = inputs[0].transpose(0, 1) if layout[0] else inputs[0]
            rows, sizes = padded.flatten(0, 1), [padded.shape[1]] * padded.shape[0]
        else:
            rows, sizes = inputs[0], inputs[1].tolist()
        lasts: list[State] = []
        for layer in range(self.num_layers):
            outputs = []
            for suffix in self._suffixes(layer):
                first = tuple(part[len(lasts)] for part in state)
                output, *last = self._sweep(suffix, rows, sizes, first)
                outputs.append(output)
                lasts.append(tuple(last))
            rows = rushlight.cat(outputs, 1)
        if layout:
            rows = rows.unflatten(0, padded.shape[:2])
            rows = rows.transpose(0, 1) if layout[0] else rows
        return rows, tuple(rushlight.stack(parts) for parts in zip(*lasts, strict=True))


class LSTM(_Recurrent):
    def _step(self, suffix: str, gates: Tensor, state: State) -> State:
        gates = gates + getattr(self, "weight_hh" + suffix)(state[0])
        admit, keep, fresh, show = gates.chunk(4, 1)
        cell = keep.sigmoid() * state[1] + admit.sigmoid() * fresh.tanh()
        hidden = show.sigmoid() * cell.tanh()
        return getattr(self, "weight_hr" + suffix)(hidden) if self.proj_size else hidden, cell


class GRU(_Recurrent):
    def _step(self, suffix: str, gates: Tensor, state: State) -> State:
        given, own = gates.chunk(3, 1), getattr(self, "weight_hh" + suffix)(state[0]).chunk(3, 1)
        fresh = (given[2] + (given[0] + own[0]).sigmoid() * own[2]).tanh()
        return (fresh.lerp(state[0], (given[1] + own[1]).sigmoid()),)
