"""Bit-exact references, differential tests and HBM traffic for MX matrix products.

Calls take NumPy arrays or torch tensors, and give back the same kind.
"""

from mxref._cases import Case, cases, golden
from mxref._core import Error, UnknownOption, set_thread_count, thread_count, version
from mxref._files import Tensors, dump, load
from mxref._harness import check
from mxref._reference import dequantize, dot, dot_scaled, from_layout, quantize, to_layout
from mxref._simulate import replay, simulate
from mxref._verify import (
    Inconclusive,
    Mismatch,
    Report,
    assert_matches,
    audit,
    check_device,
    diff,
    diff_quantize,
    scan,
    selftest,
)

__version__ = version
__all__ = [
    "Case", "Error", "Inconclusive", "Mismatch", "Report", "Tensors", "UnknownOption", "assert_matches", "audit",
    "cases", "check", "check_device",
    "dequantize", "diff", "diff_quantize", "dot", "dot_scaled", "dump", "from_layout", "golden", "load",
    "quantize", "replay", "scan", "selftest", "set_thread_count", "simulate", "thread_count", "to_layout",
]  # fmt: skip
