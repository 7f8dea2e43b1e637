"""The test of the whole: small faults fail however long K is, and right kernels pass in any order."""

import numpy as np
import pytest
from plain_files import BF16
from products import F32, Product, f32_chain, kinds, rounded, truncated

import mxref

TENSORS = ("a", "a_scale", "b", "b_scale", "out")
SIZES = [(512, 32), (512, 128), (7168, 32), (7168, 128), (262144, 128)]
"""K, and the k that share a scale."""


def small_faults(p):
    """Each output, with the one kind that it may be named as."""
    faults = {
        "gain": (p.exact * 1.005, None),
        "loss": (p.exact * 0.995, None),
        "dropped block": (p.exact - p.x[:, 256:288] @ p.w[:, 256:288].T, "k-range"),
        "truncated": (truncated(p.exact), "output-rounding"),
        "bf16 parts": (sum(rounded(part).astype(F32) for part in p.parts(4)), "narrow-accumulation"),
        "zeros": (0 * p.exact, "unwritten-output"),
    }
    if p.width != 32:
        x, w = (p.values(q, rounded(s).astype(F32)) for q, s in ((p.a, p.a_scale), (p.b, p.b_scale)))
        faults["bf16 scales"] = (x @ w.T, "scale-rounded")
    return faults


@pytest.mark.parametrize(("k", "width"), SIZES)
def test_small_faults_fail_and_get_their_name(k, width):
    p = Product.draw(k, 8, 24, k, width)
    reports = {name: (p.diff(out), kind) for name, (out, kind) in small_faults(p).items()}
    assert [name for name, (report, _) in reports.items() if report] == []
    assert {name: kinds(report) for name, (report, _) in reports.items()} == {
        name: {kind} - {None} for name, (_, kind) in reports.items()
    }


@pytest.mark.parametrize(("k", "width"), SIZES)
def test_a_gain_fails_on_positive_data(k, width):
    p = Product.draw(k, 8, 24, k, width, "positive")
    assert not p.diff(p.exact * 1.005, BF16)
    assert not p.diff(p.exact * 0.995, F32)


@pytest.mark.parametrize("data", ["normal", "positive"])
@pytest.mark.parametrize(("k", "width"), SIZES)
def test_any_order_and_any_f32_split_pass(k, width, data):
    p = Product.draw(k, 4, 24, k, width, data)
    rng = np.random.default_rng(k)
    for order, splits in (
        (np.arange(k), 1),
        (np.arange(k)[::-1], 2),
        (rng.permutation(k), 1),
        (rng.permutation(k), 7),
    ):
        out = sum(f32_chain(p.x[:, part], p.w[:, part]) for part in np.array_split(order, splits))
        report = p.diff(out, BF16 if splits == 2 else F32)
        assert report, str(report)


def test_a_gain_is_stated():
    p = Product.draw(0, 16, 64, 1024)
    assert (
        "the whole output fits 1.005 times the right products"
        in p.diff(p.exact * 1.005, F32)["clusters"]["clues"]
    )


@pytest.mark.parametrize("dtype", [BF16, np.float16, F32])
@pytest.mark.parametrize("gain", [1, 1.1])
def test_the_relative_errors_are_numpys(dtype, gain):
    p = Product.draw(1, 16, 64, 1024, 128)
    report = p.diff(p.exact * gain, dtype)
    for key, out in (("relative_error", p.exact * gain), ("rounding_error", p.exact)):
        error = np.linalg.norm(rounded(out, dtype).astype(float) - p.exact) / np.linalg.norm(p.exact)
        assert report[key] == pytest.approx(error, rel=1e-3)


def test_a_case_that_is_too_small_to_tell_says_so():
    """The sum is a small rest of large products, and so is far below what a right kernel may lose."""
    x = np.random.default_rng(0).standard_normal((1, 4096), F32).astype(BF16)
    a = np.concatenate([x, x], axis=1)
    b = np.concatenate([x, -x], axis=1)
    b[0, 0] *= 1.25
    out = f32_chain(
        a[:, np.random.default_rng(1).permutation(8192)], b[:, np.random.default_rng(1).permutation(8192)]
    )
    with pytest.warns(mxref.Inconclusive, match="too small"):
        report = mxref.assert_matches(out, a, None, b, None)
    assert (report["verdict"], report["conclusive"]) == ("within-bound", False)


def test_identical_lists_every_target_that_fits():
    case = mxref.golden("8x64x128", pattern="exact-sums")
    a, a_scale, b, b_scale, out = (case.tensors()[name] for name in TENSORS)
    listed = {each["target"] for each in mxref.diff(out, a, a_scale, b, b_scale)["targets"]}
    targets = ["exact", "gfx950", "gfx950-bf16", "gfx942-bf16", "gfx942-bf16-v1", "sm90-bf16", "sm90-fp8"]
    assert listed == {t for t in targets if np.array_equal(mxref.dot(a, a_scale, b, b_scale, target=t), out)}
    assert len(listed) > 2


@pytest.mark.parametrize("seed", range(6))
def test_a_large_output_passes_and_one_wrong_element_does_not(seed):
    """From this size on, a survey passes a right output."""
    rng = np.random.default_rng(seed)
    dtype = [BF16, F32, np.float16][seed % 3]
    p = Product.draw(seed, 300, 1100, 1024, [32, 128][seed % 2], ["normal", "varied", "positive"][seed // 2])
    out = p.x.astype(F32) @ p.w.astype(F32).T
    assert p.diff(out, dtype)
    place = tuple(rng.integers(out.shape))
    out[place] += 0.05 * np.sqrt(
        np.mean(out[place[0]] ** 2) * np.mean(out[:, place[1]] ** 2) / np.mean(out**2)
    )
    report = p.diff(out, dtype)
    assert (report["mismatches"], tuple(report["worst"][0]["index"])) == (1, place)


@pytest.mark.parametrize("seed", range(4))
def test_rows_of_padding_hide_no_fault(seed):
    p = Product.draw(seed, 128, 256, 2048, 128)
    p.a[np.arange(128) != 5] = 0
    assert kinds(p.diff(truncated(p.exact))) == {"output-rounding"}


def test_an_output_of_nans_has_no_relative_error():
    p = Product.draw(0, 16, 32, 512)
    report = p.diff(p.exact * np.nan)
    assert (report["relative_error"], report["errors_of"]) == (None, 0)
    assert report["faults"][0]["kind"] == "unwritten-output"
