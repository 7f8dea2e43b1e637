"""Transposed shapes, column-major strides and the layout column-major, alone and together."""

import itertools

import numpy as np
import pytest
from plain_files import assert_refused, draw, product, read, report, run

import mxref

COLUMN_MAJOR = "column-major"
RNG = np.random.default_rng(0)
NAMES = ("a", "a_scale", "b", "b_scale")

# The ways to give a tensor under the layout column-major.
FORMS = {"transposed": lambda x: x.T.copy(), "transposed view": lambda x: x.T, "strided": np.asfortranarray}


def operands(m, n, k):
    a, b = draw(RNG, (m, k)), draw(RNG, (n, k))
    return dict(zip(NAMES, (a.codes, a.scales, b.codes, b.scales), strict=True)), product(a.values, b.values)


def exact(tensors, **options):
    return mxref.dot(*tensors.values(), target="exact", **options)


@pytest.mark.parametrize("side", "ab")
@pytest.mark.parametrize(("codes", "scales"), list(itertools.product([None, *FORMS], repeat=2)))
def test_every_form_gives_the_product(side, codes, scales, tmp_path):
    tensors, right = operands(6, 64, 256)
    options = {}
    for name, form in ((side, codes), (f"{side}_scale", scales)):
        if form:
            tensors[name] = FORMS[form](tensors[name])
            options[f"{name}_layout"] = COLUMN_MAJOR
    np.testing.assert_array_equal(exact(tensors, **options), right)
    assert mxref.diff(right, *tensors.values(), target="exact", **options)["verdict"] == "identical"
    mxref.dump(tmp_path / "case.st", **tensors, **options, out=right)
    assert report("diff", tmp_path / "case.st", "--target", "exact")["verdict"] == "identical"


@pytest.mark.parametrize("form", FORMS)
def test_an_a_without_scales_is_told_by_the_k_of_b(form):
    tensors, _ = operands(6, 64, 256)
    tensors["a_scale"] = None
    turned = tensors | {"a": FORMS[form](tensors["a"])}
    np.testing.assert_array_equal(exact(turned, a_layout=COLUMN_MAJOR), exact(tensors))


@pytest.mark.parametrize(
    ("name", "shape"),
    [("a", (64, 8, 64)), ("b", (8, 64, 64)), ("a_scale", (8, 6, 256)), ("b_scale", (6, 8, 256))],
)
def test_a_square_view_is_refused_and_the_advice_works(name, shape, tmp_path):
    tensors, right = operands(*shape)
    layout = {f"{name}_layout": COLUMN_MAJOR}
    for form in ("strided", "transposed view"):
        given = tensors | {name: FORMS[form](tensors[name])}
        with pytest.raises(
            mxref.Error, match=f'^{name} has column-major strides, so {name}_layout="column-major"'
        ):
            mxref.diff(right, *given.values(), **layout)
        mxref.dump(tmp_path / "case.st", **given, **layout, out=right)
        assert_refused(run("diff", tmp_path / "case.st"), f"--{name.replace('_', '-')}-layout column-major")
    np.testing.assert_array_equal(exact(tensors | {name: np.asfortranarray(tensors[name])}), right)
    np.testing.assert_array_equal(exact(tensors | {name: tensors[name].T.copy()}, **layout), right)


def test_contiguous_scales_of_the_usual_shape_are_not_scrambled():
    tensors, right = operands(6, 64, 256)
    with pytest.raises(
        mxref.Error, match=r"a_scale is \[6, 8\], the shape of row-major scales; leave out a_scale_"
    ):
        exact(tensors, a_scale_layout=COLUMN_MAJOR)
    flat = tensors | {"a_scale": tensors["a_scale"].T.ravel()}
    np.testing.assert_array_equal(exact(flat, a_scale_layout=COLUMN_MAJOR), right)


@pytest.mark.parametrize("form", FORMS)
def test_the_calls_on_one_tensor_read_every_form(form, tmp_path):
    x = (RNG.standard_normal((24, 128)) * 2.0 ** RNG.integers(-8, 8, (24, 1))).astype(np.float32)
    codes, scales = mxref.quantize(x)
    right = mxref.dequantize(codes, scales)
    given = FORMS[form](codes), FORMS[form](scales)
    layouts = {"layout": COLUMN_MAJOR, "scale_layout": COLUMN_MAJOR}
    assert mxref.dequantize(*given, **layouts).tobytes() == right.tobytes()
    assert mxref.diff_quantize(x, *given, **layouts)["verdict"] == "identical"
    assert mxref.from_layout(given[1], COLUMN_MAJOR, scales.shape).tobytes() == scales.tobytes()

    path = tmp_path / "x.st"
    mxref.dump(path, x=given[0], x_scale=given[1])
    assert mxref.load(path, tensor="x", **layouts)["x_scale"].tobytes() == scales.tobytes()
    report(
        "dequantize", path, "--layout", COLUMN_MAJOR, "--scale-layout", COLUMN_MAJOR, "-o", tmp_path / "w.st"
    )
    assert read(tmp_path / "w.st")["x"].tobytes() == right.tobytes()


def test_the_calls_on_one_tensor_refuse_a_square_view():
    codes = draw(RNG, (64, 64))
    with pytest.raises(mxref.Error, match='strides, so layout="column-major"'):
        mxref.dequantize(codes.codes.T, codes.scales, layout=COLUMN_MAJOR)
    with pytest.raises(mxref.Error, match="x has column-major strides"):
        mxref.from_layout(codes.codes.T, COLUMN_MAJOR, (64, 64))


@pytest.mark.parametrize("block", ["1x32", "128x128", "row"])
@pytest.mark.parametrize("scales_too", [False, True])
def test_a_transposed_b_gets_advice_that_works(block, scales_too):
    tensors, _ = operands(6, 256, 512)
    x = RNG.standard_normal((256, 512), np.float32)
    tensors["b"], tensors["b_scale"] = mxref.quantize(x, block=block, scale_dtype="f32")
    given = tensors | {
        "b": tensors["b"].T,
        "b_scale": tensors["b_scale"].T if scales_too else tensors["b_scale"],
    }
    with pytest.raises(mxref.Error, match=r'looks like \[K, N\].*b_layout="column-major"') as caught:
        exact(given)
    advice = {key: COLUMN_MAJOR for key in ("b_layout", "b_scale_layout") if key in str(caught.value)}
    np.testing.assert_array_equal(exact(given, **advice), exact(tensors))


def test_a_square_transposed_b_is_pointed_out():
    tensors, right = operands(6, 64, 64)
    a, a_scale, b, b_scale = tensors.values()
    assert "if it is [K, N]" in str(mxref.diff(right, a, a_scale, b.T, b_scale))
    assert "[K, N]" not in str(mxref.diff(right, a, a_scale, b, b_scale))
    with pytest.raises(mxref.Error, match=r"b_scale is \[2, 64\].*If b is \[K, N\], transpose that too"):
        mxref.diff(right, a, a_scale, b.T, b_scale.T)
