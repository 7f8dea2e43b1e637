"""Outputs of other people's kernels on an H100, right and with planted bugs."""

from pathlib import Path

import pytest
from mx_numpy import kinds, report

RECORDED = Path(__file__).parents[2] / "data/vectors/h100-kernels"

IDENTICAL = {
    "smm_rowwise_randn": ("sm90-fp8", "promote=128,b-first"),
    "smm_rowwise_uniform": ("sm90-fp8", "promote=128"),  # bf16 hides the order of the scales.
    "smm_tensor_rand01": ("sm90-fp8", "promote=128"),
    "w8a8_block_k64": ("sm90-fp8", "scale-every=64,fma"),
    "mma_sync": ("sm90-bf16", "k-width=4"),
}

CHEAPER = {
    "smm_fast_splitk": "fast-accumulation",
    "cublas_reduced": "narrow-accumulation",
    "cublas_reduced_nt": "narrow-accumulation",
    "gemlite_splitk": "narrow-accumulation",
    "humming_streamk": "narrow-accumulation",
    "postscale": "narrow-accumulation",
    "tf32_w8a16": "tf32",
    "fused_quant": "quantized-activations",
    "bug_bf16_partials_passes": "narrow-accumulation",
}

# The kind, and words of the first explanation.
BUGS = {
    "triton_extreme": ("scale-decode", "flush"),
    "bug_rtz_extra_name": ("output-rounding", "toward zero"),
    "bug_rtz_passes": ("output-rounding", "toward zero"),
    "bug_bf16_scales": ("scale-rounded", "rounded to bf16"),
    "bug_bf16_scales_passes": ("scale-rounded", "rounded to bf16"),
    "bug_scale_late": ("scale-layout", "b's scales are those of 128 k before"),
    "bug_split_scale_offset": ("scale-block", "scales restart every 1792 k"),
    "bug_panel_scale": ("scale-layout", "every second run of 256 k"),
    "bug_floor_grid": ("unwritten-output", "columns"),
}


def diff(name, *options):
    return report("diff", RECORDED / f"{name}.safetensors", *options)


def test_every_recording_has_an_answer():
    recorded = {path.stem for path in RECORDED.iterdir()}
    assert recorded == {*IDENTICAL, *CHEAPER, *BUGS, "bug_wrong_expert"}


@pytest.mark.parametrize("name", IDENTICAL)
def test_a_right_kernel_has_a_targets_bits(name):
    result = diff(name)
    assert result["verdict"] == "identical"
    target, order = IDENTICAL[name]
    assert result["equals"]["target"] == target
    assert set(order.split(",")) <= set(result["equals"]["order"].split(","))


@pytest.mark.parametrize(("name", "kind"), CHEAPER.items())
def test_a_cheaper_arithmetic_is_named_and_can_be_allowed(name, kind):
    assert set(kinds(diff(name))) == {kind}
    allowed = diff(name, "--allow", kind)
    assert allowed["verdict"] != "mismatch"
    assert [fault["kind"] for fault in allowed["allowed"]] == [kind]


@pytest.mark.parametrize(("name", "kind"), CHEAPER.items())
def test_allowing_other_kinds_does_not_pass_it(name, kind):
    others = sorted(set(CHEAPER.values()) - {kind})
    assert set(kinds(diff(name, "--allow", ",".join(others)))) == {kind}


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_gets_its_own_kind_and_no_other(name):
    kind, words = BUGS[name]
    result = diff(name)
    assert set(kinds(result)) == {kind}
    assert words in result["faults"][0]["detail"]


@pytest.mark.parametrize("name", [*BUGS, "bug_wrong_expert"])
def test_a_bug_fails_whatever_cheaper_arithmetic_is_allowed(name):
    assert diff(name, "--allow", ",".join(set(CHEAPER.values())))["verdict"] == "mismatch"


def test_tritons_own_scale_decode_gives_its_bits():
    assert diff("triton_extreme", "--scale-decode", "flush")["verdict"] == "identical"


def test_scales_that_the_file_lacks_are_located():
    result = diff("bug_wrong_expert")
    assert result["unexplained"]
    assert any("in b's scales" in clue for clue in result["clusters"]["clues"])


def test_split_k_parts_that_overlap():
    """A NumPy model of https://github.com/ROCm/aiter/issues/5286."""
    (fault,) = report("diff", RECORDED.parent / "aiter-5286.safetensors")["faults"]
    assert fault["kind"] == "k-range"
    assert fault["detail"].startswith(
        "split-K parts of 320 k end within a tile of 128, and each adds 64 k of the next"
    )
