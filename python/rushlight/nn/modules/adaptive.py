"""A softmax over many classes that spends little on the rare ones."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import rushlight
from rushlight import Tensor
from rushlight.nn.modules.container import ModuleList, Sequential
from rushlight.nn.modules.linear import Linear
from rushlight.nn.modules.utils import Layer

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Layer):
    """The head scores the classes below `cutoffs[0]`, and each later range of them as a cluster.

    A cluster's own classes are scored from a projection that narrows by `div_value` each time.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        bounds = [*cutoffs, n_classes]
        rises = all(
            low < high and low == int(low) for low, high in itertools.pairwise([0, *bounds])
        )
        if len(bounds) < 2 or not rises:
            raise ValueError(f"cutoffs must be rising integers in (0, {n_classes}), got {cutoffs}")
        super().__init__(in_features=in_features, n_classes=n_classes, cutoffs=bounds)
        self.div_value, self.head_bias = div_value, head_bias
        self.shortlist_size, self.n_clusters = bounds[0], len(bounds) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for cluster, (low, high) in enumerate(itertools.pairwise(bounds), 1):
            widths = in_features, int(in_features // div_value**cluster), high - low
            layers = (Linear(*pair, False, device, dtype) for pair in itertools.pairwise(widths))
            self.tail.append(Sequential(*layers))

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        if target_.dim() > 1 or input_.dim() == 0 or input_.shape[:-1] != target_.shape:
            shapes = f"{tuple(input_.shape)} and {tuple(target_.shape)}"
            raise RuntimeError(f"expected a target for each row of input, got shapes {shapes}")
        rows, target = rushlight.atleast_2d(input_), target_.reshape(-1)
        if ((target < 0) | (target >= self.n_classes)).any():
            found = f"[{int(target.min())}, {int(target.max())}]"
            raise RuntimeError(f"targets must lie in [0, {self.n_classes}), but span {found}")
        within, head_target = rows.new_zeros(len(target)), target
        for cluster, (low, high) in enumerate(itertools.pairwise(self.cutoffs)):
            members = ((target >= low) & (target < high)).nonzero().squeeze(1)
            if len(members):
                scores = self.tail[cluster](rows[members]).log_softmax(1)
                picked = scores.gather(1, target[members, None] - low).squeeze(1)
                within = within.index_copy(0, members, picked.to(within.dtype))
                head_target = head_target.index_fill(0, members, self.shortlist_size + cluster)
        output = within + self.head(rows).log_softmax(1).gather(1, head_target[:, None]).squeeze(1)
        return _ASMoutput(output.view(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        sizes = [self.shortlist_size] + [1] * self.n_clusters
        shortlist, *clusters = self.head(input).log_softmax(1).split(sizes, 1)
        pairs = zip(clusters, self.tail, strict=True)
        tails = [cluster + tail(input).log_softmax(1) for cluster, tail in pairs]
        return rushlight.cat([shortlist, *tails], 1)

    def predict(self, input: Tensor) -> Tensor:
        """No class is likelier than its cluster, so most rows need only the head."""
        best = self.head(input).argmax(1)
        undecided = best >= self.shortlist_size
        best[undecided] = self.log_prob(input[undecided]).argmax(1)
        return best
