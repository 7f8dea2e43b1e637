"""Faults of addressing that no list holds, from seeded maps. diff must solve for them, and put them in words."""

import signal
import threading

import numpy as np
import pytest
from products import F32, Product, kinds

import mxref


def with_scale_columns(p, columns):
    return p.x @ p.values(p.b, p.b_scale[:, columns]).T


def detail(report):
    return report["faults"][0]["detail"]


@pytest.mark.parametrize(
    ("column", "kind", "words"),
    [
        (lambda j: j % 24, "scale-block", "b's scales restart every 768 k"),
        (lambda j: j // 4 * 4, "scale-block", "each run of 128 k repeats the first of b's scales"),
        (lambda j: (j + 3) % 96, "scale-layout", "b's scales are those of 96 k further on, and wrap around"),
        (lambda j: j ^ 8, "scale-layout", "neighbouring runs of 256 k exchange b's scales"),
        (lambda j: j // 8 + j % 8, "scale-stride", "b's scales move on by 32 k for every 256 k"),
    ],
)
def test_a_formula_is_found_from_few_outputs(column, kind, words):
    p = Product.draw(0, 1, 24, 3072, data="varied")
    report = p.diff(with_scale_columns(p, column(np.arange(96))))
    assert (kinds(report), detail(report)) == ({kind}, words)


@pytest.mark.parametrize("seed", range(8))
def test_any_map_of_the_scales_along_k(seed):
    p = Product.draw(seed, 16, 128, 640, data="varied")
    columns = np.random.default_rng(seed).integers(20, size=20)
    report = p.diff(with_scale_columns(p, columns))
    assert kinds(report) == {"scale-layout"}
    first = np.flatnonzero(columns != np.arange(20))[0]
    assert detail(report).startswith(f"k in [{32 * first}, ")
    assert f"takes b's scales of [{32 * columns[first]}, " in detail(report)


@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_the_elements_within_a_block(seed):
    p = Product.draw(seed, 32, 64, 512)
    order = np.random.default_rng(seed).permutation(32)
    report = p.diff(p.x @ p.w.reshape(64, -1, 32)[:, :, order].reshape(64, -1).T)
    assert kinds(report) == {"payload-layout"}
    assert detail(report).endswith(" ".join(map(str, order)))


@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_the_tiles_of_one_operand(seed):
    p = Product.draw(seed, 16, 128, 1024, data="varied")
    order = np.random.default_rng(seed).permutation(8)
    assert kinds(p.diff(p.x @ p.w.reshape(128, 8, -1)[:, order].reshape(128, -1).T)) == {"payload-layout"}


def test_a_fault_in_some_rows_and_columns():
    p = Product.draw(1, 48, 128, 512, data="varied")
    out = p.exact.copy()
    out[32:, 64:] = p.x[32:, :384] @ p.w[64:, :384].T
    report = p.diff(out)
    assert kinds(report) == {"k-range"}
    assert "k in [384, 512) is left out" in detail(report)
    assert detail(report).endswith("only in rows 32-47 and columns 64-127")


def test_a_fault_over_some_k():
    p = Product.draw(2, 16, 64, 1024, data="varied")
    scales = p.b_scale.copy()
    scales[:, 24:] = 1
    report = p.diff(p.x @ p.values(p.b, scales).T)
    assert kinds(report) == {"scale-ignored"}
    assert detail(report).endswith("only for k in [768, 1024)")


def test_a_store_that_runs_into_the_next_row():
    p = Product.draw(3, 16, 96, 256)
    out = p.exact.copy()
    out[1:, :32] = p.exact[:-1, :32]
    assert kinds(p.diff(out)) == {"stray-store"}


def test_a_bias_that_is_scaled_with_the_sum():
    p = Product.draw(4, 16, 64, 256, 256)
    bias = np.random.default_rng(0).standard_normal(64, F32)
    report = p.diff(p.exact + bias * p.a_scale * p.b_scale.T * 1.0, F32, bias=bias)
    assert [fault["detail"] for fault in report["faults"]][-1].endswith("multiplied by both scales")


def test_ctrl_c_stops_a_diagnosis():
    p = Product.draw(5, 8, 64, 131072, data="varied")
    out = np.random.default_rng(0).permutation(p.exact.ravel()).reshape(p.exact.shape)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        p.diff(out)


@pytest.mark.parametrize("runs_on", [False, True])
def test_split_k_parts_that_end_within_a_tile(runs_on):
    """Each of four parts of 320 k counts its scales from the tile of 128 that it starts in."""
    p = Product.draw(6, 8, 128, 1280, 128, "varied")
    out = 0
    for first in range(0, 1280, 320):
        for k in range(first, first + 320, 128):
            end = k + 128 if runs_on else min(k + 128, first + 320)
            dot = p.a[:, k:end].astype(float) @ p.b[:, k:end].astype(float).T
            out = out + dot * p.a_scale[:, k // 128, None] * p.b_scale[:, k // 128]
    report = p.diff(out)
    assert kinds(report) == {"k-range" if runs_on else "shard-cuts-block"}
    assert "of 320 k" in detail(report)


@pytest.mark.parametrize("target", ["gfx950", "gfx950-bf16"])
def test_a_nan_that_fp16_ovfl_removed(target):
    p = Product.draw(7, 8, 64, 256)
    p.a[2, 7] = np.nan
    out = mxref.dot(*p.operands, target=target, fp16_ovfl=True)
    report = p.diff(out, F32)
    assert kinds(report) == {"special-code"}
    assert detail(report).endswith("pass fp16_ovfl=True")
    assert p.diff(out, F32, fp16_ovfl=True)["verdict"] == "identical"


def test_zeros_of_either_sign_are_unwritten():
    p = Product.draw(8, 16, 160, 512, 128)
    assert kinds(p.diff(p.exact * (np.arange(160) < 128))) == {"unwritten-output"}


def test_scales_that_are_broadcast_along_the_wrong_axis():
    p = Product.draw(9, 64, 64, 256, 256)
    tiles = (p.a.astype(float) @ p.b.astype(float).T).reshape(2, 32, 2, 32)
    out = tiles * p.a_scale.reshape(2, 1, 1, 32) * p.b_scale.reshape(2, 32).T.reshape(1, 32, 2, 1)
    (fault,) = p.diff(out.reshape(64, 64))["faults"]
    assert (fault["kind"], fault["operand"]) == ("scale-transposed", "a and b")
    assert fault["detail"].endswith("tile of 32x32 outputs")


def test_packed_panels_that_meet_each_other():
    p = Product.draw(10, 1, 48, 2048)
    crossed = p.w.reshape(48, -1, 2, 256)[:, :, ::-1].reshape(48, -1)
    assert (
        detail(p.diff(p.exact + p.x @ crossed.T))
        == "in every 2 panels of 256 k, each of a's meets all of b's"
    )


def test_two_causes_that_give_the_same_output_are_both_listed():
    """Of three tiles, the scales 0, 0 and 1 are one tile late, and also those of tiles twice as wide."""
    p = Product.draw(11, 8, 64, 384, 128, "varied")
    assert kinds(p.diff(with_scale_columns(p, [0, 0, 1]))) == {"scale-block", "scale-layout"}
