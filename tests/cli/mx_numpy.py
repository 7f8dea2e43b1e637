"""MX matrix products in plain NumPy, and a way to have mxref judge them. It shares nothing with the C++."""

import json
import os
import subprocess
from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

BF16 = ml_dtypes.bfloat16
TYPES = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
}


def run(*args):
    """The finished `mxref` process. One thread each, since the tests run many at once."""
    command = [os.environ["MXREF_BIN"], *map(str, args)]
    return subprocess.run(
        command, capture_output=True, text=True, check=False, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )


def report(*args):
    """The JSON of a command whose exit status agrees with its verdict."""
    done = run(*args, "--json")
    assert done.returncode in (0, 1), done.stderr
    result = json.loads(done.stdout)
    assert done.returncode == (result.get("verdict") == "mismatch")
    return result


def kinds(result):
    return [fault["kind"] for fault in result["faults"]]


def decode(codes, fmt):
    return np.ascontiguousarray(codes, np.uint8).view(TYPES[fmt]).astype(np.float64)


def encode(values, fmt):
    top = float(ml_dtypes.finfo(TYPES[fmt]).max)
    return np.clip(np.asarray(values, np.float32), -top, top).astype(TYPES[fmt]).view(np.uint8)


def pack(nibbles):
    return nibbles[:, 0::2] | nibbles[:, 1::2] << 4


def unpack(pairs):
    return np.stack([pairs & 15, pairs >> 4], -1).reshape(len(pairs), -1)


def powers(scales):
    """The values of scale bytes; f32 scales pass."""
    if scales.dtype != np.uint8:
        return scales.astype(np.float64)
    return np.where(scales == 255, np.nan, 2.0 ** (scales - 127.0))


@dataclass
class Operand:
    fmt: str
    codes: np.ndarray  # One element a byte, for e2m1 too.
    scales: np.ndarray
    tile: tuple = (1, 32)

    def spread(self, per_tile):
        rows, cols = self.codes.shape
        return per_tile.repeat(self.tile[0], 0).repeat(self.tile[1], 1)[:rows, :cols]

    def elements(self):
        return decode(self.codes, self.fmt)

    def values(self, **changes):
        changed = replace(self, **changes)
        return changed.elements() * changed.spread(powers(changed.scales))

    def stored(self):
        return pack(self.codes) if self.fmt == "e2m1" else self.codes


@dataclass
class Product:
    a: Operand
    b: Operand
    tensors: dict = field(default_factory=dict)  # These and the metadata are added to the file.
    metadata: dict = field(default_factory=dict)

    def right(self):
        return self.a.values() @ self.b.values().T

    def save(self, path, out=None):
        tensors, metadata = {} if out is None else {"out": out}, {}
        for name, operand in (("a", self.a), ("b", self.b)):
            tensors |= {name: operand.stored(), f"{name}_scale": operand.scales}
            metadata |= {f"{name}_format": operand.fmt, f"{name}_block": "{}x{}".format(*operand.tile)}
        tensors = {name: np.ascontiguousarray(value) for name, value in (tensors | self.tensors).items()}
        save_file(tensors, path, metadata | self.metadata)
        return path


def draw_operand(rng, rows, k, fmt, tile, style, f32_scales=False):
    grid = (-(-rows // tile[0]), -(-k // tile[1]))
    operand = Operand(fmt, np.zeros((rows, k), np.uint8), np.zeros(grid, np.uint8), tile)
    if style == "codes":
        codes = rng.integers(0, 1 << ml_dtypes.finfo(TYPES[fmt]).bits, (rows, k), dtype=np.uint8)
        operand.codes = np.where(np.isfinite(decode(codes, fmt)), codes, np.uint8(1))
        scales = 2.0 ** rng.integers(-6, 0, grid) * (rng.uniform(1, 2, grid) if f32_scales else 1)
    else:
        x = rng.standard_t(2, (rows, k)) if style == "outliers" else rng.standard_normal((rows, k))
        x = np.abs(x) if style == "positive" else x
        x *= 1 if style == "gaussian" else operand.spread(2.0 ** rng.integers(-3, 4, grid))
        padded = np.pad(np.abs(x), ((0, -rows % tile[0]), (0, -k % tile[1])))
        amax = padded.reshape(grid[0], tile[0], grid[1], tile[1]).max((1, 3))
        scales = amax / float(ml_dtypes.finfo(TYPES[fmt]).max)
        scales = scales if f32_scales else 2.0 ** np.ceil(np.log2(scales))
        operand.codes = encode(x / operand.spread(scales), fmt)
    operand.scales = scales.astype(np.float32) if f32_scales else (np.log2(scales) + 127).astype(np.uint8)
    return operand


FORMAT_PAIRS = [("e4m3", "e4m3")] * 4 + [
    ("e4m3", "e2m1"),
    ("e2m1", "e2m1"),
    ("e5m2", "e4m3"),
    ("e3m2", "e2m3"),
]


def draw_product(rng, formats=None, m=None, n=None, k=None, style=None, tiles=None, f32_scales=False):
    """A product of a varied shape, format and kind of data; the arguments fix some of those."""
    formats = formats or FORMAT_PAIRS[rng.integers(len(FORMAT_PAIRS))]
    m = m or rng.choice([1, 2, 7, 8, 16, 33, 64])
    n = n or rng.choice([24, 32, 48, 64, 100, 128, 160])
    k = k or rng.choice([64, 96, 128, 256, 288, 384, 576, 1152])
    style = style or rng.choice(["varied", "varied", "gaussian", "codes", "outliers"])
    tiles = tiles or ((1, 32), (32, 32) if rng.random() < 0.15 else (1, 32))
    sides = zip((m, n), formats, tiles, strict=True)
    return Product(*(draw_operand(rng, rows, k, fmt, tile, style, f32_scales) for rows, fmt, tile in sides))
