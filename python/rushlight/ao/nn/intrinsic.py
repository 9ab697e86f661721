"""Float layers that are marked to become one int8 operator."""

from __future__ import annotations

from rushlight import nn


class _FusedModule(nn.Sequential):
    """A linear layer or a convolution, then batch norm (in training only), ReLU, or both."""

    def parts(self) -> tuple[nn.Module, nn.Module | None, bool]:
        """The layer, its batch norm, and whether a ReLU follows."""
        norm = None if isinstance(self[1], nn.ReLU) else self[1]
        return self[0], norm, isinstance(self[-1], nn.ReLU)


_NAMES = [f"Conv{rest}{dims}d" for rest in ("ReLU", "Bn", "BnReLU") for dims in (1, 2, 3)]
__all__ = [*_NAMES, "LinearReLU", "LinearBn1d"]  # noqa: F822
globals().update({name: type(name, (_FusedModule,), {"__module__": __name__}) for name in __all__})
