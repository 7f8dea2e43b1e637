"""NVFP4 and FP8 by row or tensor: their names, their goldens, and the right kernels that use 16 bits."""

import json

import numpy as np
import pytest
from plain_files import BF16, E4M3, run

import mxref

F32 = np.float32


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, F32)


def matmul(a, b):
    """With an f32 sum, and the output in the operands' dtype."""
    return (a.astype(F32) @ b.astype(F32).T).astype(a.dtype)


def times(a, b, dtype):
    return (a.astype(F32) * b.astype(F32)).astype(dtype)


KERNELS = {
    "dequantized": lambda x, q, s, t: matmul(x, times(q, s, t)),
    "scale cast first": lambda x, q, s, t: matmul(x, times(q, s.astype(t), t)),
    "scale after": lambda x, q, s, t: times(matmul(x, q.astype(t)), s.T, t),
    "cast scale after": lambda x, q, s, t: times(matmul(x, q.astype(t)), s.T.astype(t), t),
}


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dtype", [BF16, np.float16])
@pytest.mark.parametrize("k", [96, 256, 1024])
def test_16_bit_kernels_pass_and_a_dropped_block_does_not(kernel, dtype, k):
    x = normal(k, 8, k).astype(dtype)
    q, s = mxref.quantize(normal(1, 64, k), format="fp8-channel")
    allow = ["narrow-accumulation"] if "after" in kernel else []
    out = KERNELS[kernel](x, q, s, dtype)
    assert [fault["kind"] for fault in mxref.diff(out, x, None, q, s)["faults"]] == allow
    assert mxref.diff(out, x, None, q, s, allow=allow)
    assert not mxref.diff(KERNELS[kernel](x[:, 32:], q[:, 32:], s, dtype), x, None, q, s, allow=allow)


def test_a_truncated_output_is_not_taken_for_a_second_rounding():
    x = normal(0, 8, 256).astype(BF16)
    q, s = mxref.quantize(normal(1, 64, 256), format="fp8-channel")
    exact = mxref.dot(x, None, q, s, target="exact")
    truncated = (exact.view(np.uint32) >> 16).astype(np.uint16).view(BF16)
    assert not mxref.diff(truncated, x, None, q, s)


@pytest.mark.parametrize("k", [32, 128])
def test_one_scale_a_row_may_be_served_in_f16_when_k_is_short(k):
    (a, sa), (b, sb) = (mxref.quantize(normal(n, n, k), format="fp8-channel") for n in (8, 64))
    assert mxref.diff(matmul(times(a, sa, np.float16), times(b, sb, np.float16)), a, sa, b, sb)


def test_a_name_states_the_tile_and_the_scales():
    codes, scales, second = mxref.quantize(normal(0, 4, 64), format="nvfp4")
    expected = mxref.dequantize(codes, scales, second, format="e2m1")
    assert np.array_equal(mxref.dequantize(codes, scales.view(np.uint8), second, format="nvfp4"), expected)
    with pytest.raises(mxref.Error, match="scale"):
        mxref.dequantize(*mxref.quantize(normal(0, 4, 64), format="e2m1"), format="nvfp4")
    with pytest.raises(mxref.Error, match="whose tile is row"):
        mxref.dequantize(*mxref.quantize(normal(0, 4, 64)), format="fp8-channel", block="1x32")


@pytest.mark.parametrize(
    "option", [{"a_block": "1x32"}, {"a_scale_layout": "nvidia-128x4"}, {"b_scale_2_divides": True}]
)
def test_an_option_for_absent_scales_is_refused(option):
    with pytest.raises(mxref.Error, match=next(iter(option))):
        mxref.dot(normal(0, 4, 64).astype(BF16), None, *mxref.quantize(normal(1, 8, 64)), **option)


def test_a_note_is_no_misspelling(tmp_path):
    a, scale = mxref.quantize(normal(0, 4, 64))
    tensors = {"a": a, "a_scale": scale, "b": a, "b_scale": scale}
    mxref.dump(tmp_path / "case.st", **tensors, w_format="mxfp8", border="none")
    assert mxref.load(tmp_path / "case.st").metadata["w_format"] == "mxfp8"
    with pytest.raises(mxref.Error, match="is it b_scale_layout"):
        mxref.dump(tmp_path / "case.st", **tensors, b_scale_layuot="nvidia-128x4")


def test_a_format_for_a_models_activations_keeps_the_weights_kind_of_scales():
    cases = mxref.cases("deepseek-v4.1-flash", tp=4, m=1, a_format="e4m3")
    (down,) = [case for case in cases if "shared_experts.down_proj" in case.name]
    assert down.tensors().metadata["a_scale_dtype"] == "F8_E8M0"


def test_every_golden_of_a_model_can_be_nvfp4():
    cases = mxref.cases("deepseek-v4.1-flash", tp=4, m=1, b_format="nvfp4", pattern="all")
    down = [case for case in cases if "shared_experts.down_proj" in case.name]
    assert len(down) > 1
    assert {case.tensors().metadata["target"] for case in down} == {"exact"}


def test_e4m3_scales_leave_the_activations_8_bits():
    assert mxref.golden("4x32x128", b_scale_dtype="e4m3").tensors()["a"].dtype == E4M3


def test_another_shape_keeps_the_stated_tiles(tmp_path):
    first, second = tmp_path / "first.st", tmp_path / "second.st"
    run("golden", "--shape", "2x8x256x256", "--pattern", "gaussian", "--b-block", "128x128", "-o", first)
    done = run("golden", "--like", first, "--shape", "8x768x256", "-o", second, "--json")
    assert json.loads(done.stdout)
    metadata = mxref.load(second).metadata
    assert (metadata["a_block"], metadata["b_block"]) == ("1x128", "128x128")


def test_a_cases_own_mode_gives_way_to_a_target_without_it():
    case = mxref.golden("4x32x128", fp16_ovfl=True)
    report = mxref.check(lambda *operands: mxref.dot(*operands, target="exact"), case, target="exact")
    assert report["verdict"] == "identical"


def test_a_second_scale_for_each_column_is_not_taken_for_one_a_row():
    codes, scales, _ = mxref.quantize(normal(0, 64, 64), format="nvfp4")
    with pytest.raises(mxref.Error, match="each column"):
        mxref.dequantize(codes, scales, np.ones((1, 64), F32), format="nvfp4")
