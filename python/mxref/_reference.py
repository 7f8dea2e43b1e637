"""The bit-exact reference: quantize, dequantize, dot products and layouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mxref import _core
from mxref._options import CASE_KEYS, Array, Block, CaseOptions, DTypeName, checked

if TYPE_CHECKING:
    from typing_extensions import Unpack


def quantize(
    x: Array,
    *,
    format: DTypeName = None,
    block: Block | None = None,
    rule: str | None = None,
    overflow: str | None = None,
    layout: str | None = None,
    scale_layout: str | None = None,
    to_fnuz: bool | None = None,
) -> tuple[Array, Array]:
    """Quantize f32, bf16 or f16 along the last dimensions, and give the codes and the scales.

    The defaults are e4m3, tiles of 1x32, the rule "rceil", saturation, and row-major results.
    e2m1 comes packed, two to a byte.
    """
    settings = {
        "format": format,
        "block": block,
        "rule": rule,
        "overflow": overflow,
        "layout": layout,
        "scale_layout": scale_layout,
        "to_fnuz": to_fnuz,
    }
    arrays, _ = _core.quantize({"x": x}, settings)
    return arrays["x"], arrays["x_scale"]


def dequantize(
    x: Array,
    scale: Array | None = None,
    *,
    out_dtype: DTypeName = None,
    scale_decode: str | None = None,
    format: DTypeName = None,
    block: Block | None = None,
    layout: str | None = None,
    scale_layout: str | None = None,
) -> Array:
    """Give each code times its scale, as bf16 unless `out_dtype` is f16 or f32.

    Integer codes need their `format`. The scales are e8m0, uint8 or f32.
    """
    settings = {
        "out_dtype": out_dtype,
        "scale_decode": scale_decode,
        "format": format,
        "block": block,
        "layout": layout,
        "scale_layout": scale_layout,
    }
    return _core.dequantize({"x": x, "x_scale": scale}, settings)


def dot(
    a: Array,
    a_scale: Array | None,
    b: Array,
    b_scale: Array | None,
    *,
    acc: Array | None = None,
    bias: Array | None = None,
    device: str | None = None,
    **options: Unpack[CaseOptions],
) -> Array:
    """Give acc + a b^T + bias with the bits of `target`: "gfx950" and f32 by default.

    `a` is [M, K] and `b` is [N, K], perhaps with a leading batch. `device` ("cuda", "hip") computes the same
    bits on a GPU.
    """
    settings = checked(options, CASE_KEYS)
    settings["device"] = device
    return _core.dot(
        {"a": a, "a_scale": a_scale, "b": b, "b_scale": b_scale, "acc": acc, "bias": bias}, settings
    )


def dot_scaled(
    lhs: Array,
    lhs_scale: Array | None,
    lhs_format: str,
    rhs: Array,
    rhs_scale: Array | None,
    rhs_format: str,
    acc: Array | None = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: DTypeName = None,
    *,
    target: str | None = None,
    scale_decode: str | None = None,
    order: str | None = None,
    fp16_ovfl: bool | None = None,
) -> Array:
    """Give what `tl.dot_scaled` gives on `target`, from its own arguments.

    `lhs` is [M, K] and `rhs` is [K, N], while `rhs_scale` is [N, K / 32].
    """
    return dot(
        lhs,
        lhs_scale,
        rhs.swapaxes(-1, -2),
        rhs_scale,
        acc=acc,
        a_format=lhs_format,
        b_format=rhs_format,
        a_k_pack=lhs_k_pack,
        b_k_pack=rhs_k_pack,
        fast_math=fast_math,
        out_dtype=out_dtype,
        target=target,
        scale_decode=scale_decode,
        order=order,
        fp16_ovfl=fp16_ovfl,
    )


def to_layout(x: Array, layout: str) -> Array:
    """Arrange a matrix as "column-major", "gfx950-32x8", "nvidia-128x4" or "aiter-16x16", padded with zeros."""
    return _core.rearrange({"x": x}, layout, ())


def from_layout(x: Array, layout: str, shape: Sequence[int]) -> Array:
    """Undo `to_layout`, giving `shape`."""
    return _core.rearrange({"x": x}, layout, shape)
