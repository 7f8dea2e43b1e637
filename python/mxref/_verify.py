"""Judging outputs, quantizers, tolerances, checkpoints and devices."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mxref import _core
from mxref._options import CASE_KEYS, Array, Block, CaseOptions, Document, DTypeName, Path, as_text, checked

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Report(dict[str, Any]):
    """What a command prints with `--json`. As a string, it is what the command prints without."""

    def __init__(self, json_text: str, text: str) -> None:
        super().__init__(json.loads(json_text))
        self._text = text

    def __str__(self) -> str:
        return self._text


class Mismatch(AssertionError):
    """A kernel is wrong. `report` has the diagnosis, if it is the output that is wrong."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


def diff(
    out: Array,
    a: Array,
    a_scale: Array | None,
    b: Array,
    b_scale: Array | None,
    *,
    acc: Array | None = None,
    bias: Array | None = None,
    nan_bits: bool | None = None,
    blind_spots: bool | None = None,
    html: Path | None = None,
    **options: Unpack[CaseOptions],
) -> Report:
    """Judge `out` as acc + a b^T + bias, and name the fault if it is wrong.

    With a `target`, only its bits pass. Without, every summation order on every target does. `html` names a
    page to write.
    """
    arrays = {"out": out, "a": a, "a_scale": a_scale, "b": b, "b_scale": b_scale, "acc": acc, "bias": bias}
    return Report(
        *_core.diff(
            arrays,
            checked(options, CASE_KEYS) | {"nan_bits": nan_bits, "blind_spots": blind_spots, "html": html},
        )
    )


def assert_matches(
    out: Array,
    a: Array,
    a_scale: Array | None,
    b: Array,
    b_scale: Array | None,
    *,
    acc: Array | None = None,
    bias: Array | None = None,
    nan_bits: bool | None = None,
    **options: Unpack[CaseOptions],
) -> Report:
    """Do as `diff` without its list of blind spots, and raise `Mismatch` with the diagnosis if `out` is wrong."""
    __tracebackhide__ = True
    report = diff(
        out, a, a_scale, b, b_scale, acc=acc, bias=bias, nan_bits=nan_bits, blind_spots=False, **options
    )
    if report["verdict"] == "mismatch":
        raise Mismatch(str(report), report)
    return report


def audit(
    a: Array,
    a_scale: Array | None,
    b: Array,
    b_scale: Array | None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    cosine: float | None = None,
    rel_l2: float | None = None,
    **options: Unpack[CaseOptions],
) -> Report:
    """List the known faults that a test with this tolerance would let through on this data."""
    settings = checked(options, CASE_KEYS) | {"rtol": rtol, "atol": atol, "cosine": cosine, "rel_l2": rel_l2}
    return Report(*_core.audit({"a": a, "a_scale": a_scale, "b": b, "b_scale": b_scale}, settings))


def diff_quantize(
    x: Array,
    codes: Array,
    scale: Array,
    *,
    rule: str | None = None,
    overflow: str | None = None,
    format: DTypeName = None,
    block: Block | None = None,
    scale_layout: str | None = None,
) -> Report:
    """Say which scale rule, tie rule and overflow policy made `codes` and `scale` of `x`.

    If `rule` or `overflow` is given, only that one passes.
    """
    settings = {
        "rule": rule,
        "overflow": overflow,
        "format": format,
        "block": block,
        "scale_layout": scale_layout,
    }
    return Report(*_core.diff_quantize({"x": x}, {"x": codes, "x_scale": scale}, settings))


def scan(checkpoint: Path, *, tp: int = 1) -> Report:
    """Report a checkpoint's formats, its special scales and codes, and the shards that cut through a block."""
    return Report(*_core.scan(checkpoint, tp))


def check_device(
    device: str | None = None,
    *,
    model: Document | None = None,
    tp: int | None = None,
    m: int | Sequence[int] | None = None,
    max_rows: int | None = None,
    only: str | None = None,
    seed: int | None = None,
) -> Report:
    """Run `mxref check`: mxref's own kernels against the reference, on "hip", "cuda", "cpu" or the best present."""
    source = None if model is None else as_text(model)
    return Report(
        *_core.check_device(
            {
                "device": device,
                "model": source,
                "tp": tp,
                "m": m,
                "max_rows": max_rows,
                "only": only,
                "seed": seed,
            }
        )
    )


def selftest(
    device: str | None = None,
    *,
    instructions: int | None = None,
    seed: int | None = None,
    output: Path | None = None,
) -> Report:
    """Compare a GPU's single instructions with the reference's models. Disagreements go to the folder `output`."""
    return Report(
        *_core.selftest({"device": device, "instructions": instructions, "seed": seed, "output": output})
    )
