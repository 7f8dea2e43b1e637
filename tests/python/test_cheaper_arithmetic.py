"""Arithmetics that give up precision are named, pass when they are allowed, and then hide no bug."""

import numpy as np
import pytest
from plain_files import BF16, E4M3
from plain_files import report as command_report
from products import F32, Product, kinds, rounded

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
