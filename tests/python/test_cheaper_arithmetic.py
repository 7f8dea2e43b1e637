"""Arithmetics that give up precision are named, pass when they are allowed, and then hide no bug."""

import numpy as np
import pytest
from plain_files import BF16, E4M3
from plain_files import report as command_report
from products import F32, Product, kinds, rounded, truncated

import mxref


def atomics(p, seed=0):
    """Each output gets its eight bf16 parts in an order of its own."""
    total = np.zeros(p.exact.shape, BF16)
    for part in np.random.default_rng(seed).permuted(np.stack(p.parts(8)), axis=0):
        total = total + rounded(part)
    return total


def tf32(p):
    def cut(x):
        return (x.astype(F32).view(np.uint32) & 0xFFFFE000).view(F32).astype(float)

    return cut(p.x) @ cut(p.w).T


CHEAPER = {"narrow-accumulation": (atomics, BF16), "tf32": (tf32, F32)}


@pytest.mark.parametrize("kind", CHEAPER)
@pytest.mark.parametrize("seed", range(3))
def test_named_and_allowed(kind, seed):
    kernel, dtype = CHEAPER[kind]
    p = Product.draw(seed, 16, 64, 2048, 128)
    assert kinds(p.diff(kernel(p), dtype)) == {kind}
    report = p.diff(kernel(p), dtype, allow=[kind])
    assert report
    assert [fault["kind"] for fault in report["allowed"]] == [kind]


@pytest.mark.parametrize("kind", CHEAPER)
def test_a_bug_is_named_on_top_of_what_is_allowed(kind):
    kernel, dtype = CHEAPER[kind]
    p = Product.draw(3, 16, 64, 2048, 128)
    short = Product(p.a.copy(), p.a_scale, p.b, p.b_scale)
    short.a[:, -32:] = 0
    assert kinds(p.diff(kernel(short), dtype, allow=[kind])) == {"k-range"}
    assert not p.diff(kernel(p).astype(F32) * 1.02, dtype, allow=[kind])


def test_noise_of_the_same_size_is_not_named_as_narrow_sums():
    p = Product.draw(4, 16, 64, 2048)
    noise = np.random.default_rng(0).standard_normal(p.exact.shape) * 0.002 * p.exact.std()
    report = p.diff(p.exact + noise)
    assert report["unexplained"]
    assert any('allow="narrow-accumulation"' in clue for clue in report["clusters"]["clues"])


def test_a_kernel_that_quantizes_its_activations():
    x = np.random.default_rng(5).standard_normal((16, 1024), F32).astype(BF16)
    p = Product.draw(5, 1, 64, 1024)
    tiles = x.astype(F32).reshape(16, -1, 128)
    scales = np.abs(tiles).max(axis=2, keepdims=True) / F32(448)
    quantized = ((tiles / scales).astype(E4M3).astype(float) * scales).reshape(x.shape)
    operands = x, None, *p.operands[2:]
    out = rounded(quantized @ p.w.T)
    assert kinds(mxref.diff(out, *operands)) == {"quantized-activations"}
    assert mxref.diff(out, *operands, allow="quantized-activations")
    dropped = rounded(quantized[:, 32:] @ p.w[:, 32:].T)
    assert kinds(mxref.diff(dropped, *operands, allow="quantized-activations")) == {"k-range"}


@pytest.mark.parametrize(("k", "is_lossy"), [(256, False), (8192, True)])
def test_fast_accumulation_is_a_mismatch_once_it_loses_one_percent(k, is_lossy):
    p = Product.draw(6, 8, 32, k, k, "positive")
    out = mxref.dot(p.a, p.a_scale, p.b, p.b_scale, target="sm90-fp8")
    assert (np.linalg.norm(out - p.exact) / np.linalg.norm(p.exact) > 0.01) == is_lossy
    assert kinds(p.diff(out, F32)) == ({"fast-accumulation"} if is_lossy else set())
    assert p.diff(out, F32, allow=["fast-accumulation"])["verdict"] == "identical"
    assert p.diff(out, F32, target="sm90-fp8")["verdict"] == "identical"


def test_a_goldens_own_target_passes_however_much_it_loses(tmp_path):
    p = Product.draw(7, 8, 32, 8192, 8192, "positive")
    operands = {"a": p.a, "a_scale": p.a_scale, "b": p.b, "b_scale": p.b_scale}
    mxref.dump(
        tmp_path / "case.safetensors",
        out=mxref.dot(**operands, target="sm90-fp8"),
        **operands,
        target="sm90-fp8",
    )
    assert command_report("diff", tmp_path / "case.safetensors")["verdict"] == "identical"


def test_an_unknown_kind_is_refused():
    p = Product.draw(8, 1, 8, 32)
    with pytest.raises(mxref.Error, match="unknown fault kind 'narrow'"):
        p.diff(p.exact, allow=["narrow"])


def hopper(p, ks=slice(None), **options):
    """Hopper's fp8 unit, which takes the k in the order `ks`."""
    return mxref.dot(p.a[:, ks], p.a_scale, p.b[:, ks], p.b_scale, target="sm90-fp8", **options)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("width", [128, 2048])
def test_promoted_sums_in_another_order_are_not_taken_for_tf32(seed, width):
    p = Product.draw(seed, 8, 32, 2048, width, "positive")
    order = np.arange(2048).reshape(-1, 128)[:, ::-1].ravel()
    report = p.diff(hopper(p, order, order="promote=128"))
    assert report, str(report)


def test_fast_accumulation_in_an_unknown_order_passes_with_a_caveat():
    p = Product.draw(9, 16, 64, 4096, 4096)
    report = p.diff(hopper(p, np.arange(4096)[::-1]))
    assert (report["verdict"], report["conclusive"]) == ("within-bound", False)


@pytest.mark.parametrize("allow", [[], ["fast-accumulation"]])
@pytest.mark.parametrize(("data", "gain"), [("normal", 1.005), ("normal", 0.995), ("positive", 1.08)])
def test_fast_accumulation_excuses_no_fault(allow, data, gain):
    p = Product.draw(10, 32, 64, 4096, 4096, data)
    fast = hopper(p)
    for out in (fast * gain, truncated(fast), fast - p.parts(128)[3], p.exact * 0.9):
        assert not p.diff(out, allow=allow)


@pytest.mark.parametrize("gain", [1.005, 1.02])
def test_a_gain_on_positive_data_gets_no_cause(gain):
    p = Product.draw(11, 32, 64, 4096, data="positive")
    assert p.diff(p.exact * gain, allow=["narrow-accumulation"])["unexplained"]


def test_an_f16_accumulator_that_is_rounded_after_each_instruction():
    p = Product.draw(12, 4, 64, 4096)
    total = np.zeros(p.exact.shape, np.float16)
    for part in p.parts(256):
        total = (total + part).astype(np.float16)
    assert kinds(p.diff(total, np.float16)) == {"narrow-accumulation"}
    assert p.diff(total, np.float16, allow=["narrow-accumulation"])
