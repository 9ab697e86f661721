"""ZeroRedundancyOptimizer: each rank keeps the state of a share of the parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight import Tensor
from rushlight import distributed as dist
from rushlight.distributed._collectives import broadcast_coalesced
from rushlight.distributed._groups import resolved
from rushlight.distributed.algorithms.join import Join, Joinable, JoinHook
from rushlight.optim.optimizer import Group, Optimizer, ParamsT, StateDict

__all__ = ["ZeroRedundancyOptimizer"]


def _options(group: Group) -> Group:
    return {name: value for name, value in group.items() if name not in ("params", "param_names")}


class ZeroRedundancyOptimizer(Optimizer, Joinable):
    """Each rank steps its share with `optimizer_class`, and sends the new values to the others."""

    def __init__(
        self,
        params: ParamsT,
        optimizer_class: type[Optimizer],
        process_group: dist.ProcessGroup | None = None,
        parameters_as_bucket_view: bool = False,
        overlap_with_ddp: bool = False,
        **defaults: Any,
    ) -> None:
        if overlap_with_ddp:
            raise NotImplementedError(
                "ZeroRedundancyOptimizer's overlap_with_ddp is not implemented in Rushlight"
            )
        self.process_group = resolved(process_group)
        self.rank, self.world_size = self.process_group.rank(), self.process_group.size()
        self._shares: list[list[Tensor]] = [[] for _ in range(self.world_size)]
        self._loads = [0] * self.world_size
        self._make_local: Callable[..., Optimizer] = optimizer_class
        self._consolidated: dict[int, Any] | None = None
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        """The largest parameter goes first, each to the rank that has least so far."""
        super().add_param_group(param_group)
        start = len(self._shares[self.rank])
        for parameter in sorted(param_group["params"], key=Tensor.numel, reverse=True):
            owner = self._loads.index(min(self._loads))
            self._shares[owner].append(parameter)
            self._loads[owner] += parameter.numel()
        local = {**_options(param_group), "params": self._shares[self.rank][start:]}
        if len(self.param_groups) == 1:
            self.optim = self._make_local([local], **self.defaults)
            self.defaults = self.optim.defaults
        else:
            self.optim.add_param_group(local)
        param_group.update(_options(self.optim.param_groups[-1]))

    def step(self, closure: Callable[[], Any] | None = None, **kwargs: Any) -> Any:
        Join.notify_join_context(self)
        pairs = list(zip(self.param_groups, self.optim.param_groups, strict=True))
        for whole, local in pairs:
            local.update(_options(whole))
        self._consolidated = None
        loss = self.optim.step(**kwargs) if closure is None else self.optim.step(closure, **kwargs)
        for whole, local in pairs:
            whole.update(_options(local))
        for owner, share in enumerate(self._shares):
            broadcast_coalesced(share, self.process_group, owner)
        return loss

    def _own_state_dict(self) -> StateDict:
        """Numbered as the whole is, with an entry for each of this rank's parameters alone."""
        own = {id(parameter) for parameter in self._shares[self.rank]}
        state = {
            number: self.optim.state.get(parameter, {})
            for number, parameter in enumerate(self._all_parameters())
            if id(parameter) in own
        }
        return super().state_dict() | {"state": state}

    def consolidate_state_dict(self, to: int = 0) -> None:
        """Every rank calls this, after which rank `to` of the group can call state_dict."""
        shares: list[Any] | None = [None] * self.world_size if self.rank == to else None
        own = self._own_state_dict()["state"]
        dist.gather_object(own, shares, group=self.process_group, group_dst=to)
        merged = {number: state for share in shares or () for number, state in share.items()}
        self._consolidated = shares and {n: merged[n] for n in sorted(merged) if merged[n]}  # type: ignore[assignment]

    def state_dict(self) -> StateDict:
        """That of `optimizer_class` in one process, which can load it."""
        if self._consolidated is None:
            raise RuntimeError(
                f"the state is spread over the ranks: call consolidate_state_dict(to={self.rank}) "
                "on all of them first, or save it with torch.distributed.checkpoint"
            )
        return super().state_dict() | {"state": self._consolidated}

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Keeps this rank's share, so the state may come from a world of any size."""
        super().load_state_dict({**state_dict, "state": {}})
        numbers = [number for group in state_dict["param_groups"] for number in group["params"]]
        number_of = dict(zip(map(id, self._all_parameters()), numbers, strict=True))
        groups = [
            {**_options(whole), "params": [number_of[id(p)] for p in local["params"]]}
            for whole, local in zip(self.param_groups, self.optim.param_groups, strict=True)
        ]
        saved = state_dict["state"]
        state = {n: saved[n] for group in groups for n in group["params"] if saved.get(n)}
        self.optim.load_state_dict({"state": state, "param_groups": groups})
        self._consolidated = None

    @property
    def join_process_group(self) -> dist.ProcessGroup:
        return self.process_group

    def join_hook(self, **kwargs: Any) -> JoinHook:
        return _Shadow(self)


class _Shadow(JoinHook):
    """A rank without data still owns its share."""

    def __init__(self, optimizer: ZeroRedundancyOptimizer) -> None:
        self._optimizer = optimizer

    def main_hook(self) -> None:
        self._optimizer.step()
