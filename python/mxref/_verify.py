"""Judging outputs, quantizers, tolerances, checkpoints and devices."""

from __future__ import annotations

import json
import warnings
from typing import Any

from mxref import _core
from mxref._options import Array, Path, Scale, takes_options, with_documents
from mxref._reference import case_arrays


class Report(dict[str, Any]):
    """What a command prints with `--json`. As a string, it is what the command prints without."""

    def __init__(self, json_text: str, text: str) -> None:
        super().__init__(json.loads(json_text))
        self._text = text

    def __str__(self) -> str:
        return self._text

    def __bool__(self) -> bool:
        """A mismatch or a failed check is false, so that `assert mxref.diff(...)` means what it says."""
        return self.get("verdict") != "mismatch" and not self.get("failed")


class Mismatch(AssertionError):
    """A kernel is wrong. `report` has the diagnosis, if it is the output that is wrong."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


class Inconclusive(UserWarning):
    """An output passed, but its case is too small to tell a small error from rounding."""


def warn_if_inconclusive(*reports: Report) -> None:
    """Warn at most once, at the line that called the function that calls this."""
    for report in reports:
        if not report.get("conclusive", True):
            warnings.warn(report["caveat"], Inconclusive, stacklevel=3)
            return


@takes_options("diff")
def diff(out: Array, a: Array, a_scale: Scale, b: Array, b_scale: Scale, **options: Any) -> Report:
    """Judge `out` as acc + a b^T + bias, and name the fault if it is wrong.

    With a `target`, only its bits pass. Without, every summation order on every target does. The arrays `acc`,
    `bias`, `a_scale_2` and `b_scale_2` are keywords too.
    """
    return Report(*_core.diff({"out": out, **case_arrays(a, a_scale, b, b_scale, options)}, options, None))


def assert_matches(out: Array, a: Array, a_scale: Scale, b: Array, b_scale: Scale, **options: Any) -> Report:
    """Do as `diff` without its list of blind spots, and raise `Mismatch` with the diagnosis if `out` is wrong."""
    __tracebackhide__ = True
    options.setdefault("blind_spots", False)
    report = diff(out, a, a_scale, b, b_scale, **options)
    if report["verdict"] == "mismatch":
        raise Mismatch(str(report), report)
    warn_if_inconclusive(report)
    return report


@takes_options("audit")
def audit(a: Array, a_scale: Scale, b: Array, b_scale: Scale, **options: Any) -> Report:
    """List the known faults that a test with this tolerance would let through on this data.

    The arrays `acc`, `bias`, `a_scale_2` and `b_scale_2` are keywords too.
    """
    return Report(*_core.audit(case_arrays(a, a_scale, b, b_scale, options), options))


@takes_options("diff_quantize")
def diff_quantize(x: Array, codes: Array, scale: Scale, **options: Any) -> Report:
    """Say which scale rule, tie rule and overflow policy made `codes` and `scale` of `x`."""
    return Report(*_core.diff_quantize({"x": x}, {"x": codes, "x_scale": scale}, options))


@takes_options("scan")
def scan(checkpoint: Path, **options: Any) -> Report:
    """Report a checkpoint's formats, its special scales and codes, and the shards that cut through a block."""
    return Report(*_core.scan(checkpoint, options))


@takes_options("check_device")
def check_device(device: str | None = None, **options: Any) -> Report:
    """Run `mxref check`: mxref's own kernels against the reference."""
    return Report(*_core.check_device({"device": device, **with_documents(options)}))


@takes_options("selftest")
def selftest(device: str | None = None, **options: Any) -> Report:
    """Compare a GPU's single instructions with the reference's models."""
    return Report(*_core.selftest({"device": device, **options}))
