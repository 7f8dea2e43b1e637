"""Operands in the shapes and dtypes in which kernels get them."""

import numpy as np
import pytest
from plain_files import BF16, E2M1, E4M3, assert_refused, draw, product, read, report, run, write

import mxref

M, N, K = 6, 64, 256
RNG = np.random.default_rng(0)
A, B = draw(RNG, (M, K)), draw(RNG, (N, K))


@pytest.fixture
def judge(tmp_path):
    """Check that dot gives `right`, and that diff passes it but no other, in Python and as commands."""

    def check(right, *operands, **options):
        wrong = right.copy()
        wrong.reshape(-1)[-1] += np.abs(right).max()
        np.testing.assert_array_equal(mxref.dot(*operands, target="exact", **options), right, strict=True)
        assert mxref.diff(right, *operands, target="exact", **options)["verdict"] == "identical"
        assert mxref.diff(right, *operands, **options)["verdict"] != "mismatch"
        assert mxref.diff(wrong, *operands, **options)["verdict"] == "mismatch"

        tensors = dict(zip(("a", "a_scale", "b", "b_scale"), operands, strict=True))
        case = write(tmp_path / "case.st", tensors | {"out": wrong}, options)
        report("diff", case, "--html", tmp_path / "report.html", status=1)
        report("dot", case, "--target", "exact", "-o", tmp_path / "done.st")
        np.testing.assert_array_equal(read(tmp_path / "done.st")["out"], right, strict=True)
        assert report("diff", tmp_path / "done.st", "--target", "exact")["verdict"] == "identical"

    return check


def with_float_scales(shape, scale_shape, dtype=np.float32):
    """Its scales are powers of two, so that no order of applying them rounds."""
    codes = draw(RNG, shape).codes
    scales = np.asarray(2.0 ** RNG.integers(-4, 4, scale_shape)).astype(dtype)
    rows = codes.astype(float).reshape(-1, K) * scales.astype(float).reshape(-1, 1)
    return codes, scales, rows.reshape(shape)


@pytest.mark.parametrize("dtype", [np.float32, BF16])
@pytest.mark.parametrize(
    ("of_a", "of_b"),
    [([], []), ([1], [1, 1]), ([M], [N]), ([M, 1], [1, N]), ([], [N, 1]), ([M], [])],
    ids=str,
)
def test_a_scale_for_the_tensor_or_for_each_row(judge, of_a, of_b, dtype):
    *a, a_values = with_float_scales((M, K), of_a, dtype)
    *b, b_values = with_float_scales((N, K), of_b, dtype)
    judge(product(a_values, b_values), *a, *b)


@pytest.mark.parametrize("flat_scales", [False, True])
@pytest.mark.parametrize("leading", [(), (M,), (2, 3), (2, 3, 2)], ids=str)
def test_activations_of_any_rank(judge, leading, flat_scales):
    a = draw(RNG, (int(np.prod(leading)), K))
    scales = a.scales if flat_scales else a.scales.reshape(*leading, -1)
    right = product(a.values, B.values).reshape(*leading, N)
    judge(right, a.codes.reshape(*leading, K), scales, B.codes, B.scales)


@pytest.mark.parametrize("scale_shape", [[], [12], [12, 1], [2, 3, 2, 1]], ids=str)
def test_a_batch_of_tokens_with_float_scales(judge, scale_shape):
    *a, a_values = with_float_scales((2, 3, 2, K), scale_shape)
    *b, b_values = with_float_scales((N, K), [1, N])
    judge(product(a_values, b_values), *a, *b)


@pytest.mark.parametrize("words", [np.uint32, np.int32])
@pytest.mark.parametrize(("element", "name"), [(E2M1, "e2m1"), (E4M3, "e4m3")])
def test_codes_in_32_bit_words(judge, element, name, words):
    b = draw(RNG, (N, K), element)
    operands = A.codes, A.scales, b.codes.view(words), b.scales
    judge(product(A.values, b.values), *operands, b_format=name)
    with pytest.raises(mxref.Error, match="b_format"):
        mxref.dot(*operands)


def shuffled_weight(codes):
    """AITER's shuffle_weight: each 16 rows by 16 bytes lie together."""
    rows, cols = codes.shape
    return codes.reshape(rows // 16, 16, cols // 16, 16).transpose(0, 2, 1, 3).reshape(rows, cols)


def shuffled_scales(scales):
    """AITER's e8m0_shuffle."""
    rows, cols = scales.shape
    return scales.reshape(rows // 32, 2, 16, cols // 8, 2, 4).transpose(0, 3, 5, 2, 4, 1).reshape(rows, cols)


@pytest.mark.parametrize(("code_fold", "scale_fold"), [(1, 1), (16, 1), (1, 32), (16, 32)])
@pytest.mark.parametrize(("element", "name"), [(E2M1, "e2m1"), (E4M3, "e4m3")])
@pytest.mark.parametrize("rows", [N, 256])
def test_preshuffled_weights_with_their_rows_folded(judge, rows, element, name, code_fold, scale_fold):
    b = draw(RNG, (rows, K), element)
    codes = shuffled_weight(b.codes).reshape(rows // code_fold, -1)
    scales = shuffled_scales(b.scales).reshape(rows // scale_fold, -1)
    stored = {"format": name, "layout": "aiter-16x16", "scale_layout": "gfx950-32x8"}
    options = {f"b_{key}": value for key, value in stored.items()}
    judge(product(A.values, b.values), A.codes, A.scales, codes, scales, **options)
    np.testing.assert_array_equal(mxref.dequantize(codes, scales, out_dtype="f32", **stored), b.values)


@pytest.mark.parametrize("scales", ["as-they-were", "transposed", "none", "one"])
def test_a_b_of_k_by_n_is_called_so(scales, tmp_path):
    choices = {
        "as-they-were": B.scales,
        "transposed": B.scales.T,
        "none": None,
        "one": np.ones((), np.float32),
    }
    tensors = {"a": A.codes, "a_scale": A.scales, "b": B.codes.T, "b_scale": choices[scales]}
    with pytest.raises(mxref.Error, match=r"\[K, N\].*b_layout"):
        mxref.dot(*tensors.values())
    case = write(tmp_path / "case.st", {name: x for name, x in tensors.items() if x is not None})
    assert_refused(run("dot", case, "-o", tmp_path / "y.npy"), "[K, N]", "--b-layout column-major")


def test_a_b_of_k_by_n_is_read_once_that_is_stated(judge):
    judge(product(A.values, B.values), A.codes, A.scales, B.codes.T, B.scales, b_layout="column-major")


def test_only_scales_that_look_unsharded_get_that_hint():
    with pytest.raises(mxref.Error, match="sharded"):
        mxref.dot(A.codes, A.scales, B.codes[:32], B.scales)
    with pytest.raises(mxref.Error, match=r"b_scale is \[7\]") as refusal:
        mxref.dot(A.codes, A.scales, B.codes, np.ones(7, np.float32))
    assert "sharded" not in str(refusal.value)
