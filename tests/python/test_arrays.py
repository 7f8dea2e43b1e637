"""NumPy arrays and torch tensors through the reference's calls, against ml_dtypes and plain NumPy."""

import multiprocessing
import signal
import subprocess
import sys
import threading
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

import mxref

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


def values(rows, cols, seed=0):
    rng = np.random.default_rng(seed)
    spread = np.repeat(2.0 ** rng.integers(-4, 5, (rows, cols // 32)), 32, 1)
    return (rng.standard_normal((rows, cols)) * spread).astype(np.float32)


def operands(m=5, n=48, k=128, element="e4m3"):
    return (
        *mxref.quantize(values(m, k, 1), format=element),
        *mxref.quantize(values(n, k, 2), format=element),
    )


def same(x, y):
    return x.dtype == y.dtype and x.shape == y.shape and x.tobytes() == y.tobytes()


@pytest.mark.parametrize("element", TYPES)
def test_quantize_and_dequantize_equal_ml_dtypes(element):
    x = values(33, 256)
    top = ml_dtypes.finfo(TYPES[element]).max.astype(np.float64)
    powers = 2.0 ** np.ceil(np.log2(np.abs(x).reshape(33, -1, 32).max(-1) / top))
    expected = (x / np.repeat(powers, 32, 1)).astype(np.float32).astype(TYPES[element])

    codes, scales = mxref.quantize(x, format=TYPES[element])
    assert same(scales, powers.astype(ml_dtypes.float8_e8m0fnu))
    singles = expected.view(np.uint8)
    assert same(codes, singles[:, 0::2] | singles[:, 1::2] << 4 if element == "e2m1" else expected)
    product = (expected.astype(np.float64) * np.repeat(powers, 32, 1)).astype(BF16)
    assert same(mxref.dequantize(expected, scales), product)
    assert same(mxref.dequantize(codes.view(np.uint8), scales.view(np.uint8), format=element), product)


def gfx950_by_fractions(a, a_scale, b, b_scale, c):
    """One output, from the steps in docs/numerics.md, in rational numbers. Finite results only."""

    def exponent(x, least):
        return max(int(np.frexp(float(x))[1]) - 1, least) if x else least

    def cut(x, unit, rounding=lambda q: q // 1):
        return rounding(x / Fraction(2) ** unit) * Fraction(2) ** unit

    c = Fraction(float(c))
    for start in range(0, len(a), 16):
        groups = []
        for first in (start, start + 8):
            pairs = [
                (x, y) for x, y in zip(a[first : first + 8], b[first : first + 8], strict=True) if x and y
            ]
            if pairs:
                top = max(exponent(x, -6) + exponent(y, -6) for x, y in pairs)
                groups.append((top, sum(cut(Fraction(x * y), top - 13, int) for x, y in pairs)))
        if not groups:
            continue
        e = max(top for top, _ in groups)
        shift = int(a_scale[start // 32]) + int(b_scale[start // 32]) - 254
        total = sum(cut(part, e - 24) for _, part in groups) * Fraction(2) ** shift
        top = max(e + shift, exponent(c, -126))
        total = cut(total, top - 32) + (cut(c, top - 24) if top - exponent(c, -126) <= 25 else 0)
        c = Fraction(float(np.float32(float(cut(total, exponent(total, -126) - 31)))))
    return float(c)


@pytest.mark.parametrize(("least", "most"), [(120, 124), (110, 140), (48, 58)])
def test_gfx950_equals_a_model_in_rational_numbers(least, most):
    rng = np.random.default_rng(least)
    a, _, b, _ = operands(6, 12)
    a_scale, b_scale = (rng.integers(least, most, (len(x), 4), np.uint8) for x in (a, b))
    acc = (
        rng.standard_normal((6, 12)) * 2.0 ** (rng.integers(-10, 30, (6, 12)) + least + most - 254)
    ).astype(np.float32)
    rows, cols = a.astype(float).tolist(), b.astype(float).tolist()
    expected = [
        [gfx950_by_fractions(rows[m], a_scale[m], cols[n], b_scale[n], acc[m, n]) for n in range(12)]
        for m in range(6)
    ]
    assert same(mxref.dot(a, a_scale, b, b_scale, acc=acc), np.array(expected, np.float32))


def test_views_give_the_results_of_their_copies():
    a, a_scale, b, b_scale = operands()
    expected = mxref.dot(a, a_scale, b, b_scale)
    padded = np.full((48, 9), 255, np.uint8)
    padded[:, 1::2] = b_scale.view(np.uint8)
    b.flags.writeable = False
    assert same(mxref.dot(np.asfortranarray(a), a_scale, b, padded[:, 1::2]), expected)
    assert same(mxref.dot(a[::-1], a_scale[::-1], b, b_scale)[::-1], expected)
    assert same(
        mxref.dot(*(np.broadcast_to(x, (3, *x.shape)) for x in (a, a_scale)), b, b_scale)[2], expected
    )
    assert same(mxref.quantize(values(64, 64).T)[0], mxref.quantize(values(64, 64).T.copy())[0])


def test_contiguous_input_is_not_copied():
    script = """if True:
        import resource, numpy as np, mxref
        b = np.ones((1 << 16, 2048), np.uint8)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        mxref.dot(b[:1], None, b, None, a_format="e4m3", b_format="e4m3")
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 64 << 10  # KiB; half of b.


def test_dot_scaled_takes_tritons_arguments():
    a, a_scale, b, b_scale = operands(6, element="e2m1")
    acc = values(6, 64)[:, :48]
    expected = mxref.dot(a, a_scale, b, b_scale, acc=acc, a_format="e2m1", b_format="e2m1")
    assert same(mxref.dot_scaled(a, a_scale, "e2m1", b.T.copy(), b_scale, "e2m1", acc), expected)

    def along_rows(pairs):
        singles = np.stack([pairs & 15, pairs >> 4], -1).reshape(len(pairs), -1)
        return singles[0::2] | singles[1::2] << 4

    repacked = mxref.dot_scaled(
        along_rows(a), a_scale, "e2m1", along_rows(b).T, b_scale, "e2m1", acc, False, False, False
    )
    assert same(repacked, expected)


def test_layouts_go_there_and_back():
    a, a_scale, b, b_scale = operands()
    swizzled = mxref.to_layout(b_scale, "nvidia-128x4")
    assert same(mxref.from_layout(swizzled, "nvidia-128x4", (48, 4)), b_scale)
    assert same(mxref.quantize(values(48, 128, 2), scale_layout="nvidia-128x4")[1], swizzled)
    assert same(
        mxref.dot(a, a_scale, b, swizzled, b_scale_layout="nvidia-128x4"), mxref.dot(a, a_scale, b, b_scale)
    )


def test_dump_keeps_strides_and_load_undoes_them(tmp_path):
    wide = np.arange(24, dtype=np.uint8).reshape(4, 6)
    mxref.dump(tmp_path / "a b.safetensors", a=wide[:, :4], a_format="e4m3", out_dtype=np.float16, acc=None)
    assert same(load_file(tmp_path / "a b.safetensors")["a"], wide.ravel()[:22])
    loaded = mxref.load(tmp_path / "a b.safetensors")
    assert same(loaded["a"], wide[:, :4])
    assert loaded.metadata == {"a_format": "e4m3", "out_dtype": "float16"}


def test_bad_calls_raise_ordinary_exceptions():
    a, a_scale, b, b_scale = operands()
    with pytest.raises(ValueError, match=r"b_scale is \[48, 3\], but b \[48, 128\] needs \[48, 4\]"):
        mxref.dot(a, a_scale, b, b_scale[:, :3])
    with pytest.raises(mxref.Error, match="state a_format"):
        mxref.dot(a.view(np.uint8), a_scale, b, b_scale)
    with pytest.raises(mxref.Error, match="a is e2m3, but its format is stated as e3m2"):
        mxref.dot(*operands(element="e2m3"), a_format="e3m2")
    with pytest.raises(mxref.Error, match="takes F32, BF16 or F16, but got F64"):
        mxref.quantize(np.ones((2, 32)))
    with pytest.raises(mxref.Error, match="dtype >f4"):
        mxref.quantize(np.ones((2, 32), ">f4"))
    with pytest.raises(TypeError, match="unexpected keyword argument 'taget'"):
        mxref.dot(a, a_scale, b, b_scale, taget="exact")
    with pytest.raises(TypeError, match="x is of type list"):
        mxref.quantize([1.0] * 32)


def test_other_threads_run_and_ctrl_c_stops_a_long_call():
    x = np.ones((8192, 8192), np.uint8).view(TYPES["e4m3"])
    results = []
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()  # It needs the GIL to fire.
    with pytest.raises(KeyboardInterrupt):
        results.extend(map(mxref._core.dot, [{"a": x, "b": x}], [{"target": "gfx950-bf16"}]))
    assert not results  # No bytecode ran between the call and extend, so the call itself raised.


def checksum():
    return mxref.dot(*operands(64, 512, 256)).tobytes()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_compute():
    expected = checksum()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(checksum).get(60) == expected


def test_importing_loads_neither_numpy_nor_torch():
    script = "import sys, mxref; print({'numpy', 'torch', 'ml_dtypes'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
