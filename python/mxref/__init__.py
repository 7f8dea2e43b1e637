"""Bit-exact references, differential tests and HBM traffic for MX matrix products."""

from mxref._core import Error, set_thread_count, thread_count
from mxref._reference import dequantize, dot, dot_scaled, from_layout, quantize, to_layout
