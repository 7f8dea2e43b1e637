"""Flags, keywords and metadata come from one declaration, and no option is passed over."""

import json
import os
import re
import subprocess

import numpy as np
import pytest

import mxref


def run(*args, cwd=None):
    command = [os.environ["MXREF_BIN"], *map(str, args)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def keywords(function):
    return set(re.findall(r"^ {8}(\w+): ", function.__doc__.partition("Options:")[2], re.MULTILINE))


def operands(tensors):
    return [tensors.get(name) for name in ("a", "a_scale", "b", "b_scale")]


@pytest.mark.parametrize(
    ("command", "functions"),
    [
        ("quantize", [mxref.quantize]),
        ("dequantize", [mxref.dequantize]),
        ("dot", [mxref.dot]),
        ("golden", [mxref.golden, mxref.cases]),
        ("diff", [mxref.diff]),
        ("audit", [mxref.audit]),
        ("diff-quantize", [mxref.diff_quantize]),
        ("scan", [mxref.scan]),
        ("check", [mxref.check_device]),
        ("selftest", [mxref.selftest]),
    ],
)
def test_every_flag_is_a_keyword(command, functions):
    listed = re.findall(r"^ {2,6}(?:-\w, ?)? *--([a-z0-9-]+)", run(command, "--help").stdout, re.MULTILINE)
    flags = {flag.replace("-", "_") for flag in listed if not flag.endswith("-file")}
    offered = set().union(*map(keywords, functions))
    assert offered <= flags
    about_files = {"help", "json", "output", "tensor", "exclude", "ignore", "scales"}
    assert flags - offered <= about_files


@pytest.mark.parametrize(
    ("options", "target"),
    [
        ({"order": "split=256"}, "gfx950"),
        ({"scaling": "software"}, "gfx950"),
        ({"fp16_ovfl": True, "pattern": "nans"}, None),
        ({"target": "sm90-bf16", "fast_math": True, "pattern": "nans", "scale_decode": "flush"}, "sm90-bf16"),
    ],
)
def test_check_passes_a_goldens_own_output(options, target):
    case = mxref.golden("8x64x576", **options)
    out = case.tensors()["out"]
    assert mxref.check(lambda *_: out, case, target=target)["verdict"] == "identical"


def test_a_suites_names_have_the_format_that_its_files_hold():
    for case in mxref.cases("deepseek-v4-flash", tp=8, m=1, b_format="e5m2"):
        assert case.name.endswith("-e5m2-varied")
        assert case.settings["b_format"] == "e5m2"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--shape 1x32x32 --k-alignment 64", "--k-alignment applies only with --model"),
        ("--shape 1x32x32 --a-format bf16 --a-block banana", "banana"),
        ("--shape 1x32x32 --a-format bf16 --a-block 1x32", "a is bf16, which has no scales"),
        ("--shape 1x32x32 --b-format f16 --b-scale-layout 32x8", "b is f16, which has no scales"),
        ("--shape 1x32x32 --tp 2", "--tp applies only with --weights"),
        ("--model deepseek-v3 --shape 1x32x32", "--shape does not go with --model"),
        ("--model deepseek-v3 --tp 2 --rank 1", "--rank applies only with --weights"),
    ],
)
def test_golden_refuses_an_option_that_cannot_act(tmp_path, flags, cause):
    result = run("golden", *flags.split(), "-o", tmp_path / "out")
    assert result.returncode == 2
    assert cause in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("key", ["taget", "b_scale_layuot", "b-layout"])
def test_dump_refuses_a_misspelt_option_and_keeps_a_note(tmp_path, key):
    tensors = mxref.golden("2x32x64").tensors()
    with pytest.raises(mxref.Error, match=f"the key '{key}' is not known; is it"):
        mxref.dump(tmp_path / "case", **tensors, **{key: "exact"})
    mxref.dump(tmp_path / "case", **tensors, note="layer 3")
    assert mxref.load(tmp_path / "case").metadata["note"] == "layer 3"


def test_an_unknown_keyword_is_a_type_error_that_lists_the_known():
    with pytest.raises(TypeError, match=r"unexpected keyword argument 'taget'; the options are .*target"):
        mxref.dot(*operands(mxref.golden("2x32x64").tensors()), taget="exact")
    with pytest.raises(TypeError, match="unexpected keyword argument 'sead'"):
        mxref.golden("2x32x64", sead=1)


def test_python_has_what_the_command_has(tmp_path):
    x = np.random.default_rng(0).standard_normal((32, 64), np.float32)
    codes, scale = mxref.quantize(x)
    mxref.dump(tmp_path / "w.safetensors", **{"l.weight": codes, "l.weight_scale": scale})
    real = mxref.golden(weights=tmp_path / "w.safetensors", tensor="l.weight", m=3).tensors()
    assert real["b"].tobytes() == codes.tobytes()
    assert real["out"].shape == (3, 32)

    shuffled = mxref.to_layout(codes, "aiter-16x16")
    assert mxref.diff_quantize(x, shuffled, scale, layout="aiter-16x16")["verdict"] == "identical"
    assert mxref.diff_quantize(x, shuffled, scale)["verdict"] == "mismatch"

    biased = mxref.golden("4x32x64", bias=True).tensors()
    report = mxref.audit(*operands(biased), bias=biased["bias"], rtol=1e-3)
    assert any("bias" in fault["detail"] for fault in report["caught"] if fault["kind"] == "epilogue")


def test_like_makes_a_golden_again_with_the_spelling_that_it_was_given(tmp_path):
    codes, scale = mxref.quantize(np.random.default_rng(1).standard_normal((32, 128), np.float32))
    mxref.dump(tmp_path / "w", w=codes, w_scale=scale)
    flags = ["--weights", "w", "--tensor", "w", "--tp", "02", "--axis", "K"]
    stated = json.loads(run("golden", *flags, "-o", "first", "--json", cwd=tmp_path).stdout)["settings"]
    assert (stated["tp"], stated["axis"], stated["shape"]) == ("02", "K", "8x32x64")
    assert run("golden", "--like", "first", "-o", "again", cwd=tmp_path).returncode == 0
    assert (tmp_path / "again").read_bytes() == (tmp_path / "first").read_bytes()

    changed = run(
        "golden",
        "--like",
        "first",
        "--m",
        2,
        "--a-format",
        "bf16",
        "--target",
        "exact",
        "-o",
        "other",
        cwd=tmp_path,
    )
    assert "2x32x64 bf16 x e4m3" in changed.stdout


@pytest.mark.parametrize("tile", ["128x128", "3x64"])
def test_like_makes_a_batch_again_whose_tiles_straddle_its_matrices(tmp_path, tile):
    flags = ["--shape", "2x4x32x256", "--b-block", tile, "--pattern", "zero-blocks"]
    assert run("golden", *flags, "-o", "first", cwd=tmp_path).returncode == 0
    assert run("golden", "--like", "first", "-o", "again", cwd=tmp_path).returncode == 0
    assert (tmp_path / "again").read_bytes() == (tmp_path / "first").read_bytes()


@pytest.mark.parametrize(
    "engine", ["vllm", "vllm-block32", {"like": "vllm", "wo-a": "fp8", "expert-padding": 32}]
)
def test_goldens_check_and_the_simulator_describe_one_engine(engine):
    plan = json.loads(mxref.simulate("deepseek-v4.1-flash", tp=4, engine=engine, view="plan"))
    cases = mxref.cases("deepseek-v4.1-flash", tp=4, m=1, engine=engine)
    assert {"attn.wo_a", "experts.down_proj", "shared_experts.down_proj"} <= {case.role for case in cases}
    for case in cases:
        gemm = next(
            k for k in plan["kernels"] if k["op"] == case.role and k["name"] in ("gemm", "dot_scaled")
        )
        assert (gemm["name"] == "gemm") == (case.settings["a_format"] == "bf16"), case.role

    padded_k = 576 if isinstance(engine, dict) else 640
    assert (
        next(case for case in cases if case.role == "experts.down_proj").settings["shape"]
        == f"1x5120x{padded_k}"
    )
    checked = mxref.check_device(
        "cpu", engine=engine, only=f"experts.down_proj 5120x{padded_k}", m=1, max_rows=8
    )
    assert checked["passed"] >= 1
