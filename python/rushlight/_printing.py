"""The text of a tensor, character for character as PyTorch prints it."""

from __future__ import annotations

import math
from typing import Any

import rushlight
from rushlight._quantized_tensors import printed_notes

_DEFAULTS = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80, "sci_mode": None}
_PROFILES: dict[str, dict[str, Any]] = {
    "default": _DEFAULTS,
    "short": _DEFAULTS | {"precision": 2, "edgeitems": 2},
    "full": _DEFAULTS | {"threshold": math.inf},
}
_options: dict[str, Any] = dict(_DEFAULTS)

_SPARSE_PARTS = {
    "torch.sparse_coo": ("_indices", "_values"),
    "torch.sparse_csr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_bsr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_csc": ("ccol_indices", "row_indices", "values"),
    "torch.sparse_bsc": ("ccol_indices", "row_indices", "values"),
}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Past `threshold` elements, a dimension shows only `edgeitems` from each end.

    A `profile` ("default", "short" or "full") sets all the options; the others then refine it.
    """
    given = dict(precision=precision, threshold=threshold, edgeitems=edgeitems, linewidth=linewidth)
    _options.update(_PROFILES.get(profile or "", {}))
    _options.update({name: x for name, x in given.items() if x is not None}, sci_mode=sci_mode)


class _RealStyle:
    """One notation and one width for all the numbers that are shown."""

    def __init__(self, numbers: list[Any]) -> None:
        self.spec = ""
        if numbers and isinstance(numbers[0], float):
            # Zeros, infinities and NaNs have no say in either.
            numbers = [number for number in numbers if number and math.isfinite(number)]
            whole = all(number.is_integer() for number in numbers)
            least, most = min(map(abs, numbers), default=1), max(map(abs, numbers), default=1)
            scientific = _options["sci_mode"]
            if scientific is None:
                scientific = most / least > 1000 or most > 1e8 or least < 1e-4
            notation = "e" if scientific and numbers else "" if whole else "f"
            self.spec = f".{_options['precision']}{notation}" if notation else "#.0f"
        self.width = max((len(format(number, self.spec)) for number in numbers), default=1)

    def __call__(self, number: Any) -> str:
        return format(number, self.spec).rjust(self.width)


class _ComplexStyle:
    def __init__(self, numbers: list[complex]) -> None:
        self.real = _RealStyle([number.real for number in numbers])
        self.imag = _RealStyle([number.imag for number in numbers])
        self.width = self.real.width + self.imag.width + 1

    def __call__(self, number: complex) -> str:
        imag = self.imag(number.imag).lstrip()
        return f"{self.real(number.real)}{'' if imag[0] == '-' else '+'}{imag}j"


def _edges(tensor: Any, edge: int) -> Any:
    """Nested lists of the elements near the ends of each dimension, with `...` between."""
    if tensor.dim() == 0:
        return tensor.item()
    length = tensor.shape[0]
    if length <= 2 * edge:
        return [_edges(tensor[at], edge) for at in range(length)]
    positions = [*range(edge), None, *range(length - edge, length)]
    return [... if at is None else _edges(tensor[at], edge) for at in positions]


def _leaves(nested: Any) -> list[Any]:
    if not isinstance(nested, list):
        return [] if nested is ... else [nested]
    return [leaf for item in nested for leaf in _leaves(item)]


def _bracketed(nested: Any, rank: int, indent: int, style: _RealStyle | _ComplexStyle) -> str:
    if rank == 0:
        return style(nested)
    if rank == 1:
        gap = "..." if nested == [...] else " ..."
        items = [gap if number is ... else style(number) for number in nested]
        count = max((_options["linewidth"] - indent) // (style.width + 2), 1)
        lines = [", ".join(items[at : at + count]) for at in range(0, len(items), count)]
    else:
        lines = ["..." if x is ... else _bracketed(x, rank - 1, indent + 1, style) for x in nested]
    separator = "," + "\n" * max(rank - 1, 1) + " " * (indent + 1)
    return f"[{separator.join(lines)}]"


def _elements(tensor: Any, indent: int) -> str:
    if tensor.is_meta:
        return "..."
    if not tensor.numel():
        return "[]"
    is_long = tensor.numel() > _options["threshold"]
    nested = _edges(tensor, _options["edgeitems"]) if is_long else tensor.tolist()
    style = (_ComplexStyle if tensor.is_complex() else _RealStyle)(_leaves(nested))
    return _bracketed(nested, tensor.dim(), indent, style)


def _sparse_elements(tensor: Any, indent: int) -> str:
    lines = []
    for method in _SPARSE_PARTS[str(tensor.layout)]:
        part, opening = getattr(tensor, method)(), f"{method.lstrip('_')}=tensor("
        size = f", size={tuple(part.shape)}" if part.is_meta or not part.numel() else ""
        lines.append(f"{opening}{_elements(part, indent + len(opening))}{size})")
    return (",\n" + " " * indent).join(lines)


def _notes(tensor: Any) -> list[str]:
    """What follows the elements: all that cannot be told from them."""
    if tensor.is_quantized:
        return printed_notes(tensor)
    is_sparse = str(tensor.layout) in _SPARSE_PARTS
    has_elements = is_sparse or (tensor.numel() and not tensor.is_meta)
    implied = [str(rushlight.get_default_dtype())]
    if has_elements:
        paired = "torch.complex128" if implied == ["torch.float64"] else "torch.complex64"
        implied += [paired, "torch.int64", "torch.bool"]
    notes = [] if tensor.device.type == "cpu" else [f"device='{tensor.device}'"]
    if is_sparse or tensor.is_meta or (not has_elements and tensor.dim() != 1):
        notes.append(f"size={tuple(tensor.shape)}")
    if is_sparse:
        notes.append(f"nnz={tensor._nnz()}")
    if str(tensor.dtype) not in implied:
        notes.append(f"dtype={tensor.dtype}")
    if is_sparse:
        notes.append(f"layout={tensor.layout}")
    try:
        node = tensor.grad_fn
    except RuntimeError:  # A view made under no_grad, whose base has since changed.
        return [*notes, "grad_fn=<Invalid>"]
    if node is not None:
        return [*notes, f"grad_fn=<{node.name().rpartition('::')[2]}>"]
    return [*notes, "requires_grad=True"] if tensor.requires_grad else notes


def format_tensor(tensor: Any) -> str:
    name = type(tensor).__name__
    is_plain = type(tensor) is rushlight.Tensor or name == "Parameter"
    opening = "tensor(" if is_plain else f"{name}("
    indent, layout = len(opening), str(tensor.layout)
    body = _sparse_elements if layout in _SPARSE_PARTS else _elements
    elements = tensor.dequantize() if tensor.is_quantized else tensor.detach()
    if rushlight._C._is_wrapper_subclass(elements):
        elements = rushlight.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        elements.copy_(tensor.detach())
    text = opening + body(elements if elements.is_meta else elements.cpu(), indent)
    # PyTorch counts two columns more than the last line of elements has.
    column = math.inf if layout == "torch.sparse_coo" else len(text.rpartition("\n")[2]) + 2
    for note in _notes(tensor):
        column += len(note) + 2
        if column > _options["linewidth"]:
            text, column = f"{text},\n{' ' * indent}{note}", indent + len(note)
        else:
            text = f"{text}, {note}"
    return text + ")"
