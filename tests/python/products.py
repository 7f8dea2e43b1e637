"""Scaled products and kernels for them, in plain NumPy. It shares nothing with the C++."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from plain_files import BF16, E4M3

import mxref

F32 = np.float32


def draw_operand(rng, rows, k, width, data):
    """Codes, and a scale for each `width` k: powers of two for 32, else any f32 numbers."""
    x = rng.random((rows, k), F32) if data == "positive" else rng.standard_normal((rows, k), F32)
    tiles = x.reshape(rows, -1, width)
    if data == "varied":
        tiles *= np.exp2(rng.uniform(-2, 2, (rows, k // width, 1))).astype(F32)
    scales = np.abs(tiles).max(axis=2) / F32(448)
    if width == 32:
        scales = np.exp2(np.ceil(np.log2(scales)))
    return (tiles / scales[..., None]).astype(E4M3).reshape(rows, k), scales


@dataclass
class Product:
    a: np.ndarray
    a_scale: np.ndarray
    b: np.ndarray
    b_scale: np.ndarray

    @staticmethod
    def draw(seed, m, n, k, width=32, data="normal"):
        rng = np.random.default_rng(seed)
        return Product(*draw_operand(rng, m, k, width, data), *draw_operand(rng, n, k, width, data))

    @property
    def width(self):
        return self.a.shape[1] // self.a_scale.shape[1]

    def values(self, codes, scales):
        return codes.astype(float) * scales.repeat(self.width, axis=1)

    @cached_property
    def x(self):
        return self.values(self.a, self.a_scale)

    @cached_property
    def w(self):
        return self.values(self.b, self.b_scale)

    @cached_property
    def exact(self):
        return self.x @ self.w.T

    def parts(self, count):
        """The exact sums over `count` equal runs of k."""
        return [x @ w.T for x, w in zip(np.hsplit(self.x, count), np.hsplit(self.w, count), strict=True)]

    @property
    def operands(self):
        """As mxref takes them, with powers of two as e8m0 bytes."""
        scales = self.a_scale, self.b_scale
        if self.width == 32:
            scales = [(np.log2(each) + 127).astype(np.uint8) for each in scales]
        return self.a, scales[0], self.b, scales[1]

    def diff(self, out, dtype=BF16, **options):
        block = (1, self.width)
        options = {"a_block": block, "b_block": block, "blind_spots": False} | options
        return mxref.diff(rounded(out, dtype), *self.operands, **options)


def rounded(x, dtype=BF16):
    return x.astype(F32).astype(dtype)


def truncated(x):
    return (x.astype(F32).view(np.uint32) >> 16).astype(np.uint16).view(BF16)


def f32_chain(x, w):
    """Adds the products one by one."""
    return np.stack([np.cumsum(row.astype(F32) * w.astype(F32), axis=1, dtype=F32)[:, -1] for row in x])


def kinds(report):
    return {fault["kind"] for fault in report["faults"]}
