"""mxref.check: what it finds around a kernel, what it takes as the output, and when it warns."""

import ctypes
import inspect
import itertools
import json
import warnings

import numpy as np
import pytest

import mxref

CASE = mxref.golden("8x64x160")


def right(a, a_scale, b, b_scale):
    return mxref.dot(a, a_scale, b, b_scale, a_format="e4m3", b_format="e4m3")


def byte_after(array):
    return ctypes.c_uint8.from_address(array.ctypes.data + array.nbytes)


def test_check_finds_reads_and_writes_beyond_an_array():
    def reads(a, a_scale, b, b_scale):
        return right(a, a_scale, b, b_scale) + np.float32(byte_after(b_scale).value == 0xFF) * 1e9

    def writes(a, a_scale, b, b_scale, out):
        out[:] = right(a, a_scale, b, b_scale)
        byte_after(out).value = 0

    def changes(a, a_scale, b, b_scale):
        a_scale[0, 0] += 1
        return right(a, a_scale, b, b_scale)

    def skips(a, a_scale, b, b_scale, out):
        out[:-1] = right(a, a_scale, b, b_scale)[:-1]

    for kernel, words in (
        (reads, "0xFF around each input; another run was right"),
        (writes, "wrote past the end of out"),
        (changes, "changed its input a_scale"),
        (skips, "unwritten-output"),
    ):
        with pytest.raises(mxref.Mismatch, match=words):
            mxref.check(kernel, CASE, device=None)


def test_check_allows_runs_to_differ_unless_asked_not_to():
    targets = itertools.cycle(["gfx950", "sm90-bf16"])

    def kernel(a, a_scale, b, b_scale, acc, bias):
        return mxref.dot(a, a_scale, b, b_scale, acc=acc, bias=bias, target=next(targets))

    case = mxref.golden((8, 64, 160), acc=True, bias=True)
    assert mxref.check(kernel, case, device=None)["verdict"] == "identical"
    with pytest.raises(mxref.Mismatch, match="bits differ"):
        mxref.check(kernel, case, device=None, deterministic=True)


@pytest.mark.parametrize("stored", [0x00, 0x7F, 0xFF, 0x12, "the byte after a"])
def test_a_store_past_the_end_is_named_although_the_output_is_wrong_too(stored):
    def unmasked(a, a_scale, b, b_scale, out):
        out[:] = right(a, a_scale, b, b_scale)
        out[1:, :8] = 0
        byte_after(out).value = byte_after(a).value if isinstance(stored, str) else stored

    with pytest.raises(
        mxref.Mismatch, match=f"run {1 if stored in (0x00, 0x7F, 0x12) else 2},.*past the end of out"
    ):
        mxref.check(unmasked, CASE, device=None, repeats=1)


@pytest.mark.parametrize(
    "wrap", [lambda y: y, lambda y: (y,), lambda y: (y, None), lambda y: [np.ones(64, np.float32), y]]
)
def test_a_returned_output_is_judged(wrap):
    for factor in (1, 3):

        def returns(*operands, factor=factor):
            return wrap(right(*operands) * factor)

        def ignores_out(*operands, out=None):
            return returns(*operands)

        for kernel in (returns, ignores_out):
            if factor == 1:
                assert mxref.check(kernel, CASE, device=None)["verdict"] == "identical"
                continue
            with pytest.raises(mxref.Mismatch) as caught:
                mxref.check(kernel, CASE, device=None)
            assert "unwritten-output" not in str(caught.value)


def test_a_written_out_is_judged_whatever_is_returned():
    def writes(*operands, out):
        out[:] = right(*operands)
        return np.zeros_like(out)

    def spoils(*operands, out):
        out[:] = 0
        return right(*operands)

    assert mxref.check(writes, CASE, device=None)["verdict"] == "identical"
    for kernel in (spoils, lambda *_, out: "a launch handle"):
        with pytest.raises(mxref.Mismatch, match="unwritten-output"):
            mxref.check(kernel, CASE, device=None)


@pytest.mark.parametrize(
    ("wrap", "words"),
    [
        (lambda y: None, r"returned None, but must return .* \[8, 64\]"),
        (lambda y: {"y": y}, "returned a dict"),
        (lambda y: y.tolist(), "returned a list"),
        (lambda y: (y, y + 1), r"returned 2 arrays of shape \[8, 64\]"),
    ],
)
def test_a_result_without_one_output_is_a_type_error(wrap, words):
    with pytest.raises(TypeError, match=words):
        mxref.check(lambda *operands: wrap(right(*operands)), CASE, device=None)


@pytest.mark.parametrize("conclusive", [True, False])
def test_an_inconclusive_pass_warns_at_the_callers_line(monkeypatch, conclusive):
    real_diff = mxref._core.diff

    def diff(*arguments):
        fields, text = real_diff(*arguments)
        return json.dumps(json.loads(fields) | {"conclusive": conclusive, "caveat": "Too small."}), text

    monkeypatch.setattr(mxref._core, "diff", diff)
    tensors = CASE.tensors()
    operands = [tensors[name] for name in ("a", "a_scale", "b", "b_scale")]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        line = inspect.currentframe().f_lineno
        mxref.assert_matches(tensors["out"], *operands)
        mxref.check(right, CASE, device=None)
        mxref.diff(tensors["out"], *operands)
        with pytest.raises(mxref.Mismatch):
            mxref.assert_matches(tensors["out"] * 3, *operands)
    expected = [(mxref.Inconclusive, "Too small.", __file__, line + after) for after in (1, 2)]
    assert [(w.category, str(w.message), w.filename, w.lineno) for w in caught] == (
        [] if conclusive else expected
    )
    assert issubclass(mxref.Inconclusive, UserWarning)
