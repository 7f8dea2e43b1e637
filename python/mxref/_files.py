"""Tensors to and from files."""

from __future__ import annotations

from typing import Any

from mxref import _core
from mxref._options import Array, Block, DTypeName, Path


class Tensors(dict[str, Array]):
    """Arrays by name, with the metadata of their file."""

    def __init__(self, arrays: dict[str, Array], metadata: dict[str, str]) -> None:
        super().__init__(arrays)
        self.metadata = metadata


def dump(path: Path, /, **tensors: Any) -> None:
    """Save a call as a case file for `mxref diff`: `dump(path, a=a, a_scale=sa, b=b, b_scale=sb, out=y)`.

    A strided view is saved with its strides and all the memory between its elements. Arguments that are not
    arrays, such as `a_format="e2m1"`, become metadata.
    """
    arrays = {
        name: value
        for name, value in tensors.items()
        if hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, type)
    }
    _core.dump(path, arrays, {name: value for name, value in tensors.items() if name not in arrays})


def load(
    source: Path,
    *,
    device: Any = None,
    tensor: str | None = None,
    tp: int | None = None,
    rank: int | None = None,
    axis: str | None = None,
    format: DTypeName = None,
    block: Block | None = None,
) -> Tensors:
    """Read safetensors, a checkpoint, .npy or "FILE:DTYPE:SHAPE", as NumPy arrays or as torch tensors on `device`.

    `tensor` picks one weight, which comes with its scales as `tensor` + "_scale". `tp`, `rank` and `axis`
    ("rows" or "cols") cut it to one rank's share.
    """
    settings = {"tensor": tensor, "tp": tp, "rank": rank, "axis": axis, "format": format, "block": block}
    return Tensors(*_core.load(source, settings, device))
