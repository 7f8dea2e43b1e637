"""What a case's files hold is used or refused by name, and a report says what it judged."""

import os
from pathlib import Path

import numpy as np
import pytest
from plain_files import E2M1, E4M3, assert_refused, draw, product, read, report, run, write

import mxref

RNG = np.random.default_rng(0)
A, B = draw(RNG, (6, 64)), draw(RNG, (64, 64))  # A square b hides a wrong layout.
OUT = product(A.values, B.values)
INPUTS = {"a": A.codes, "a_scale": A.scales, "b": B.codes, "b_scale": B.scales}
ZEROS = np.zeros_like(OUT)


@pytest.fixture
def case(tmp_path):
    return write(tmp_path / "case.st", INPUTS | {"out": OUT})


def exact_dot(folder, *args):
    report("dot", *args, "--target", "exact", "-o", folder / "y.npy")
    return np.load(folder / "y.npy")


def test_an_empty_name_is_not_an_absent_one(case):
    assert report("diff", case)["verdict"] != "mismatch"
    assert_refused(run("diff", case, ""), "ACTUAL is empty")
    assert_refused(run("diff", case, "--b-file", ""), "--b-file is empty")


def test_a_report_names_what_it_judged(case, tmp_path):
    mine = write(tmp_path / "mine.st", {"y": ZEROS})
    own, other = report("diff", case), report("diff", case, mine, status=1)
    assert (own["file"], own["tensor"]) == (str(case), "out")
    assert (other["file"], other["tensor"]) == (str(mine), "y")
    assert f"the tensor y of {mine}" in run("diff", case, mine).stdout
    assert report("scan", case)["file"] == report("audit", case, "--rtol", 0.01)["file"] == str(case)


def test_a_copied_output_is_not_judged_in_the_place_of_the_users(case, tmp_path):
    mine = write(tmp_path / "mine.st", INPUTS | {"out": OUT, "y": ZEROS})
    for files in ([case, mine], [mine]):
        assert_refused(run("diff", *files), "'y'", "--tensor")
        assert report("diff", *files, "--tensor", "y", status=1)["tensor"] == "y"
        assert report("diff", *files, "--tensor", "out")["tensor"] == "out"


def test_an_operands_file_brings_its_scales(tmp_path):
    a = write(tmp_path / "a.st", {"x": A.codes, "x_scale": A.scales})
    b = write(tmp_path / "b.st", {"m.weight": B.codes, "m.weight_scale": B.scales})
    np.testing.assert_array_equal(exact_dot(tmp_path, "--a-file", a, "--b-file", b), OUT)
    np.save(tmp_path / "zeros.npy", ZEROS)
    assert report("diff", "--a-file", a, "--b-file", b, tmp_path / "y.npy")["verdict"] != "mismatch"
    assert report("diff", "--a-file", a, "--b-file", b, tmp_path / "zeros.npy", status=1)["tensor"] == "out"


def test_an_operands_file_with_scales_under_another_name(case, tmp_path):
    a = write(tmp_path / "a.st", {"a": A.codes, "sa": A.scales.view(np.uint8)})
    assert_refused(run("dot", case, "--a-file", a, "-o", tmp_path / "y.npy"), "'sa'")


@pytest.mark.parametrize("name", ["sa", "a_sf", "ascales", "scales_a", "a.scales", "a_scales", "A_scale"])
def test_scales_under_another_name_do_not_count_as_one(name, tmp_path):
    tensors = INPUTS | {"out": OUT}
    tensors[name] = tensors.pop("a_scale")
    path = write(tmp_path / "case.st", tensors)
    assert_refused(run("dot", path, "-o", tmp_path / "y.npy"), f"'{name}'")
    assert_refused(run("diff", path), f"'{name}'")


@pytest.mark.parametrize(
    ("name", "shape"), [("Bias", [64]), ("c", [6, 64]), ("alpha", []), ("t", [6]), ("b_zero_point", [5])]
)
def test_a_tensor_that_could_bear_on_the_result(name, shape, tmp_path):
    path = write(tmp_path / "case.st", INPUTS | {name: np.ones(shape, np.float32)})
    assert_refused(run("dot", path, "-o", tmp_path / "y.npy"), f"'{name}'", "--ignore")
    np.testing.assert_array_equal(exact_dot(tmp_path, path, "--ignore", name), OUT)


def test_other_programs_tensors_and_keys_pass(tmp_path):
    tensors = INPUTS | {"out": OUT, "token_ids": np.arange(6)}
    result = report("diff", write(tmp_path / "case.st", tensors, {"format": "pt", "author": "me"}))
    assert ["token_ids" in note for note in result["notes"]] == [True]


@pytest.mark.parametrize("key", ["b-layout", "b_layuot", "B_layout", "b_transposed", "activation"])
def test_a_key_that_could_bear_on_the_result(key, tmp_path):
    path = write(tmp_path / "case.st", INPUTS, {key: "column-major"})
    assert_refused(run("dot", path, "-o", tmp_path / "y.npy"), f"'{key}'")
    np.testing.assert_array_equal(exact_dot(tmp_path, path, "--ignore", key), OUT)


def test_a_views_shape_and_offset_need_its_strides(tmp_path):
    buffer = np.concatenate([np.ones(7, E4M3), A.codes.ravel(), np.ones(9, E4M3)])
    view = {"a_shape": "6,64", "a_offset": "7"}
    path = write(tmp_path / "case.st", INPUTS | {"a": buffer}, view)
    assert_refused(run("dot", path, "-o", tmp_path / "y.npy"), "a_shape", "a_strides")
    write(path, INPUTS | {"a": buffer}, view | {"a_strides": "64,1"})
    np.testing.assert_array_equal(exact_dot(tmp_path, path), OUT)


def test_a_new_operand_does_not_get_the_old_ones_strides(tmp_path):
    mxref.dump(tmp_path / "case.st", **INPUTS | {"b": np.ones((64, 64), E4M3).T})
    b = write(tmp_path / "b.st", {"b": B.codes})
    np.testing.assert_array_equal(exact_dot(tmp_path, tmp_path / "case.st", "--b-file", b), OUT)


def test_scales_that_are_all_zero_get_a_note(case, tmp_path):
    tensors = INPUTS | {"b_scale": np.zeros((64, 2), np.uint8)}
    report("dot", write(tmp_path / "zero.st", tensors), "-o", tmp_path / "done.st")
    assert ["b_scale" in note for note in report("diff", tmp_path / "done.st")["notes"]] == [True]
    assert report("diff", case)["notes"] == []


def test_dump_keeps_or_refuses_what_it_is_given(tmp_path):
    path = tmp_path / "case.st"
    mxref.dump(path, **INPUTS | {"a_scale": 0.5})
    assert read(path)["a_scale"] == 0.5
    with pytest.raises(TypeError, match="a_scale"):
        mxref.dump(path, **INPUTS | {"a_scale": [0.5] * 6})
    with pytest.raises((mxref.Error, mxref.UnknownOption), match="b_layuot"):
        mxref.dump(path, **INPUTS, b_layuot="column-major")


def test_dump_writes_a_view_to_npy_in_its_shape(tmp_path):
    mxref.dump(tmp_path / "view.npy", x=OUT[:, :32])
    np.testing.assert_array_equal(np.load(tmp_path / "view.npy"), OUT[:, :32], strict=True)


def test_a_float4_npy_has_one_element_in_each_byte(case, tmp_path):
    elements = RNG.uniform(-6, 6, (6, 64)).astype(np.float32).astype(E2M1)
    np.save(tmp_path / "a.npy", elements)
    result = exact_dot(tmp_path, case, "--a-file", tmp_path / "a.npy", "--a-format", "e2m1")
    a = elements.astype(float) * A.scales.astype(float).repeat(32, 1)
    np.testing.assert_array_equal(result, product(a, B.values))


def test_a_npy_with_too_many_bytes_is_not_called_truncated(case, tmp_path):
    with open(tmp_path / "two.npy", "wb") as file:
        np.save(file, OUT)
        np.save(file, OUT)
    assert_refused(run("diff", case, tmp_path / "two.npy"), "two.npy", "several arrays")


def test_a_report_is_false_on_a_mismatch():
    assert mxref.diff(OUT, *INPUTS.values())
    assert not mxref.diff(ZEROS, *INPUTS.values())
    x = RNG.standard_normal((8, 64), np.float32)
    codes, scales = mxref.quantize(x)
    assert mxref.diff_quantize(x, codes, scales)
    assert not mxref.diff_quantize(x, codes[::-1], scales)


@pytest.mark.parametrize(
    ("of_case", "of_check"),
    [
        ({"fp16_ovfl": True, "pattern": "nans", "out_dtype": "f16"}, {}),
        ({"order": "split=128"}, {"target": "gfx950"}),
    ],
)
def test_check_takes_the_cases_arithmetic(of_case, of_check):
    golden = mxref.golden("8x32x512", **of_case)
    out = golden.tensors()["out"]
    assert mxref.check(lambda *inputs: out, golden, device=None, **of_check)["verdict"] == "identical"


def test_an_infinite_scale_does_not_serve_a_tile_of_zeros():
    x = RNG.standard_normal((4, 256), np.float32)
    x[1, :128] = 0
    codes, scales = mxref.quantize(x, block="1x128", scale_dtype="f32")
    scales[1, 0] = 1
    assert mxref.diff_quantize(x, codes, scales)["verdict"] == "identical"
    scales[1, 0] = np.inf
    assert mxref.diff_quantize(x, codes, scales)["verdict"] == "mismatch"


def test_threads_that_cannot_start_are_no_mismatch(tmp_path):
    a, b = draw(RNG, (64, 1024)), draw(RNG, (256, 1024))
    tensors = {"a": a.codes, "a_scale": a.scales, "b": b.codes, "b_scale": b.scales}
    path = write(tmp_path / "case.st", tensors | {"out": product(a.values, b.values)})
    no_room = {"OMP_NUM_THREADS": "4", "OMP_STACKSIZE": "1000000G"}  # More than an address space.
    assert run("diff", path, env=os.environ | no_room).returncode == 2


def test_golden_refuses_an_option_that_it_would_not_use(tmp_path):
    done = run("golden", "--shape", "8x32x64", "--k-alignment", "x", "-o", tmp_path / "golden.st")
    assert_refused(done, "alignment")


def test_the_target_of_a_loaded_golden_gives_its_bits():
    """In this file, gfx942-bf16 has the meaning of version 1."""
    case = mxref.load(Path(__file__).parents[2] / "data/goldens/v1-gfx942-bf16-nans.safetensors")
    arrays = (case[name] for name in ("out", "a", "a_scale", "b", "b_scale"))
    assert mxref.diff(*arrays, target=case.metadata["target"])["verdict"] == "identical"
