"""Diffs, the harness for users' kernels, and the simulator, through Python."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import mxref

CASE = mxref.golden("8x64x160")


def command(*args):
    return subprocess.run(
        [os.environ["MXREF_BIN"], *map(str, args)], capture_output=True, text=True, check=False
    )


def numpy_kernel(a, a_scale, b, b_scale):
    def scaled(codes, scales):
        if scales is None:
            return codes.astype(np.float32)
        factors = np.exp2(scales.astype(np.float32) - 127).repeat(32, 1).repeat(len(codes) // len(scales), 0)
        return codes.astype(np.float32) * factors

    return scaled(a, a_scale) @ scaled(b, b_scale).T


def test_assert_matches_says_what_the_command_says(tmp_path):
    case = CASE.tensors()
    inputs = [case[name] for name in ("a", "a_scale", "b", "b_scale")]
    assert mxref.assert_matches(case["out"], *inputs, target="gfx950")["verdict"] == "identical"

    case["out"] = mxref.dot(inputs[0], inputs[1].reshape(5, 8).T, *inputs[2:])
    with pytest.raises(AssertionError, match="scale-transposed") as caught:
        mxref.assert_matches(case["out"], *inputs)
    path = tmp_path / "case.safetensors"
    mxref.dump(path, **case)
    same_call = ("diff", path, "--blind-spots", "false")
    # Only the command has a file to name.
    assert f"{caught.value}\nJudged: the tensor out of {path}\n" == command(*same_call).stdout
    source = {"file": str(path), "tensor": "out"}
    assert caught.value.report | source == json.loads(command(*same_call, "--json").stdout)


@pytest.mark.parametrize("args", [["sim", "--linear", "5120x576"], ["sim", "no such model"]])
def test_the_package_is_the_command_too(args):
    ours = subprocess.run([sys.executable, "-m", "mxref", *args], capture_output=True, text=True, check=False)
    native = command(*args)
    assert (ours.returncode, ours.stdout, ours.stderr) == (native.returncode, native.stdout, native.stderr)
    assert ours.stdout or ours.stderr


def test_errors_have_the_words_of_the_command():
    with pytest.raises(mxref.Error) as caught:
        mxref.simulate("deepseek-v4.1-flash", tp=7)
    assert f"mxref: {caught.value}\n" == command("sim", "deepseek-v4.1-flash", "--tp", 7).stderr


@pytest.mark.parametrize("case", [case for case in mxref.cases(tp=8, m=7) if "shared" in case.role])
def test_a_right_kernel_passes_on_a_models_cases(case):
    assert mxref.check(numpy_kernel, case, device=None, repeats=1)["verdict"] != "mismatch"


def test_cases_fall_back_to_bf16_as_the_engine_does():
    def down_projection(**options):
        return next(c for c in mxref.cases(tp=4, m=1, **options) if c.role == "shared_experts.down_proj")

    assert "a_scale" not in down_projection().tensors()
    assert down_projection(k_alignment=32).tensors()["a_scale"].shape == (1, 18)


def test_simulate_and_replay_give_the_commands_json():
    both = mxref.simulate("deepseek-v4.1-flash", tp=4, vs={"dequant": "per-step"})
    assert both == json.loads(
        command("sim", "deepseek-v4.1-flash", "--tp", 4, "--vs", "dequant=per-step", "--json").stdout
    )
    assert both["other"]["findings"][0]["weight_bytes_each"] == 56_033_280
    assert len(mxref.simulate(linear="5120x576", batch=[1, 8, 64])) == 3
    plan = json.loads(mxref.simulate("deepseek-v4.1-flash", tp=4, view="plan"))
    assert mxref.replay(plan)["step"] == both["base"]["step"]


def test_the_other_commands_are_there(tmp_path):
    x = np.random.default_rng(0).standard_normal((64, 256), np.float32)
    codes, scales = mxref.quantize(x, rule="floor")
    assert mxref.diff_quantize(x, codes, scales, rule="floor")["verdict"] != "mismatch"
    assert mxref.diff_quantize(x, codes, scales, rule="rceil")["verdict"] == "mismatch"
    assert "scale-transposed" in str(mxref.audit(codes, scales, codes, scales, cosine=0.9))

    mxref.dump(tmp_path / "model.safetensors", **{"w2.weight": codes, "w2.scale": scales})
    assert "w2.weight" in str(mxref.scan(tmp_path, tp=2))
    share = mxref.load(tmp_path, tensor="w2.weight", tp=2, rank=1, axis="cols")
    assert share["w2.weight"].tobytes() == codes[:, 128:].tobytes()

    assert mxref.check_device("cpu", only="upcast, all")["passed"] == 1
    suite = mxref.selftest("cpu", instructions=1, output=tmp_path / "disagreements")
    assert (suite["device"], suite["failed"]) == ("cpu", 0)
    assert suite["passed"] > 0
