"""diff-quantize against quantizers written in NumPy."""

import numpy as np
import pytest
from mx_numpy import BF16, decode, encode, kinds, report, run
from safetensors.numpy import save_file

EXPONENTS = {
    "floor": lambda amax: np.floor(np.log2(amax)) - 8,
    "ceil": lambda amax: np.ceil(np.log2(amax)) - 8,
    "rceil": lambda amax: np.ceil(np.log2(amax / 448)),
    "log2(amax / max) rounded to nearest": lambda amax: np.round(np.log2(amax / 448)),
}


@pytest.fixture
def x():
    rng = np.random.default_rng(0)
    return (
        (rng.standard_normal((256, 8, 32)) * 2 ** rng.uniform(-9, 9, (256, 8, 1))).astype(BF16).astype(float)
    )


def quantize(x, rule, cast=lambda scaled: encode(scaled, "e4m3")):
    exponents = EXPONENTS[rule](np.abs(x).max(-1, keepdims=True))
    return cast(x / 2**exponents), (exponents[..., 0] + 127).astype(np.uint8)


def judge(folder, x, codes, scales, *options):
    save_file({"w": x.reshape(256, -1).astype(BF16)}, folder / "in.safetensors")
    save_file(
        {"w": codes.reshape(256, -1), "w_scale": scales}, folder / "q.safetensors", {"w_format": "e4m3"}
    )
    return report("diff-quantize", folder / "in.safetensors", folder / "q.safetensors", *options)


@pytest.mark.parametrize("rule", EXPONENTS)
def test_scale_rule(x, tmp_path, rule):
    result = judge(tmp_path, x, *quantize(x, rule))
    fitting = result["traits"]["scale-rule"]["fitting"]
    assert set(fitting) & set(EXPONENTS) == {rule}
    assert result["traits"]["tie-rule"]["fitting"] == ["even"]
    assert kinds(result) == (["scale-rule"] if "nearest" in rule else [])


def test_overflow_policy(x, tmp_path):
    def cast(scaled):
        return np.where(np.abs(scaled) > 464, np.uint8(0x7F), encode(scaled, "e4m3"))

    assert judge(tmp_path, x, *quantize(x, "floor"))["traits"]["overflow-policy"]["fitting"] == ["saturate"]
    assert judge(tmp_path, x, *quantize(x, "floor", cast))["traits"]["overflow-policy"]["fitting"] == [
        "nonfinite"
    ]
    assert len(judge(tmp_path, x, *quantize(x, "rceil"))["traits"]["overflow-policy"]["fitting"]) == 2


def test_ties_away(x, tmp_path):
    result = judge(tmp_path, x, *quantize(x, "rceil", lambda scaled: encode(scaled * (1 + 2.0**-12), "e4m3")))
    assert result["faults"] == [{"kind": "tie-rule", "detail": "away from zero"}]


def test_where_none_fits(x, tmp_path):
    codes, scales = quantize(x, "rceil")
    codes[7, 2, 5] ^= 2
    result = judge(tmp_path, x, codes, scales)
    assert (result["verdict"], result["faults"], result["unexplained_scales"]) == ("mismatch", [], None)
    assert [example["index"] for example in result["unexplained_codes"]["examples"]] == [[7, 69]]
    scales[3, 1] += 4
    assert [
        example["index"] for example in judge(tmp_path, x, codes, scales)["unexplained_scales"]["examples"]
    ] == [[3, 1]]


def test_zero_tiles_may_have_any_scale(x, tmp_path):
    codes, scales = quantize(x, "rceil")
    x[0, 0], codes[0, 0], scales[0, 0] = 0, 0, 127
    assert judge(tmp_path, x, codes, scales)["verdict"] == "identical"
    assert judge(tmp_path, x, codes, scales, "--rule", "rceil")["verdict"] == "mismatch"


def test_f32_scales(x, tmp_path):
    scales = np.abs(x).max(-1).astype(np.float32) / np.float32(448)
    codes = encode(x.astype(np.float32) / scales[..., None], "e4m3")
    assert np.abs(decode(codes, "e4m3")).max(-1).min() == 448
    result = judge(tmp_path, x, codes, scales)
    assert (result["verdict"], result["traits"]["scale-rule"]["fitting"]) == ("identical", ["vllm-f32"])


def test_shapes_must_agree(x, tmp_path):
    judge(tmp_path, x, *quantize(x, "rceil"))
    np.save(tmp_path / "other.npy", np.zeros((4, 32), np.float32))
    done = run("diff-quantize", tmp_path / "other.npy", tmp_path / "q.safetensors")
    assert done.returncode == 2
    assert "the input is [4, 32]" in done.stderr
