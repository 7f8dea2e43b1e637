"""What diff_quantize makes of the ways in which quantizers keep a scale from zero."""

import numpy as np
import pytest
from plain_files import E4M3

import mxref

X = np.random.default_rng(0).standard_normal((64, 256), np.float32) * np.float32(1e-3)
AMAX = np.abs(X).reshape(64, 2, 128).max(axis=2)


def judge(scales):
    scales = np.broadcast_to(scales, AMAX.shape).astype(np.float32)
    return mxref.diff_quantize(X, (X / scales.repeat(128, axis=1)).astype(E4M3), scales, block=(1, 128))


@pytest.mark.parametrize(
    "scales",
    [
        np.maximum(AMAX, np.median(AMAX)) / 448,
        np.maximum(AMAX / 448, 1e-5),
        AMAX / 448 + 1e-8,
        (AMAX + 1e-6) / 448,
    ],
)
def test_a_floor_or_an_epsilon_passes(scales):
    assert judge(scales)


@pytest.mark.parametrize("scale", [AMAX.max() / 448, 2.0**-16])
def test_one_scale_for_all_small_tiles_is_no_floor(scale):
    assert not judge(scale)


def test_the_advice_for_transposed_scales_can_be_followed():
    codes, scales = mxref.quantize(
        X * np.exp2(np.random.default_rng(1).integers(9, size=(64, 8))).repeat(32, 1).astype("f4")
    )
    x = mxref.dequantize(codes, scales)
    codes, scales = mxref.quantize(x)
    stored = np.ascontiguousarray(scales.T)
    advice = mxref.diff_quantize(x, codes, stored.reshape(64, 8))["faults"][0]["detail"]
    assert advice.endswith('give them as [8, 64] and pass scale_layout="column-major"')
    assert mxref.diff_quantize(x, codes, stored, scale_layout="column-major")


def test_an_error_names_the_keyword_that_the_call_has():
    codes, scales = mxref.quantize(X)
    with pytest.raises(mxref.Error, match="state format "):
        mxref.diff_quantize(X, codes.view(np.uint8), scales)
