"""The 34 public MX bugs of docs/diagnosis.md, each at its smallest: the right value passes, the wrong is named."""

import json
import struct

import numpy as np
import pytest
from mx_numpy import BF16, Operand, Product, encode, kinds, pack, report, run
from safetensors.numpy import load_file, save_file

NAN, INF = np.nan, np.inf


def padded(rows, k):
    rows = np.atleast_2d(np.asarray(rows, float))
    return np.pad(rows, ((0, 0), (0, k - rows.shape[1])))


def operand(values, scales=127, k=32, fmt="e4m3", tile=(1, 32)):
    codes = encode(padded(values, k), fmt)
    dtype = np.float32 if np.asarray(scales).dtype == float else np.uint8
    return Operand(
        fmt, codes, np.broadcast_to(np.asarray(scales, dtype), (len(codes), -(-k // tile[1]))), tile
    )


def ones(k, scales=127, rows=1, tile=(1, 32)):
    return operand(np.ones((rows, k)), scales, k, tile=tile)


def inside(product, **buffers):
    """The product with some tensors at the start of the rows of wider buffers."""
    for name, buffer in buffers.items():
        side = getattr(product, name[0])
        buffer = np.atleast_2d(np.asarray(buffer, np.uint8))
        product.tensors[name] = buffer
        product.metadata[f"{name}_shape"] = "{}x{}".format(
            *(side.scales if "scale" in name else side.codes).shape
        )
        product.metadata[f"{name}_strides"] = f"{buffer.shape[1]},1"
    return product


def tiled_scales(shift):
    scales = np.full((128, 4), 127 + shift)
    scales[4, 0] += 1
    right = np.full((128, 1), 128.0)
    wrong = right.copy()
    right[4], wrong[1] = 160, 160
    return Product(ones(128, scales, 128), ones(128)), right * 2.0**shift, wrong * 2.0**shift


ONE = operand([1])
WIDE = {"a": ones(256).codes, "b": ones(256).codes, "a_scale": [127] * 8, "b_scale": [127] * 8}
PADDED_SCALES = padded([[127] * 12, [128] * 12], 16)
PARTIALS = operand(np.kron([256, 1, 1, -256], np.eye(32)[0]), k=128)
NAN_CODE = Operand("e4m3", padded([0x7F], 32).astype(np.uint8), ONE.scales)

# number: product, right output, wrong output, kind
DOT_CASES = {
    6: (Product(operand([448], 0.75), ONE), 336, 448, "scale-rounded"),
    7: (Product(operand([1], [1, 1.5, 1, 1.0], 128), ones(128)), 1, NAN, "scale-spill"),
    11: (Product(NAN_CODE, ONE), NAN, 480, "special-code"),
    12: (Product(operand([1], 0), operand([1], 254)), 1, 0, "scale-decode"),
    12.5: (Product(operand([1], 255), ONE), NAN, INF, "scale-decode"),
    13: (Product(operand([1], 134), ONE), 128, NAN, "special-code"),
    15: (Product(operand([1], 120), ONE), 2.0**-7, 120, "scale-as-number"),
    16: (Product(operand([0.5], fmt="e4m3fnuz"), ONE), 0.5, 1, "fnuz"),
    18: (Product(ONE, ONE), 1, 4, "fnuz"),
    19: (Product(ones(64, [[127, 128], [129, 130]], 2), ones(64)), [96, 384], [160, 320], "scale-transposed"),
    20: (*tiled_scales(0), "scale-layout"),
    21: (*tiled_scales(-16), "scale-layout"),
    22: (
        inside(Product(ones(384, [[127], [128]], 2), ones(384)), a_scale=PADDED_SCALES),
        [384, 768], [384, 512], "scale-stride",
    ),
    23: (Product(ones(32), operand(np.eye(16)[:, 1:2])), np.eye(16)[1], np.eye(16)[0], "payload-layout"),
    24: (Product(ONE, operand([1, 6], fmt="e2m1")), 1, 6, "nibble-order"),
    25: (
        inside(Product(ones(128, tile=(1, 128)), ones(128)), a_scale=[127, 128, 129, 130]),
        128, 480, "scale-block",
    ),
    26: (inside(Product(ones(32), ones(32)), a_scale=[127, 255]), 32, NAN, "padding-read"),
    27: (Product(ones(1152), ones(1152)), 1152, 1024, "k-range"),
    28: (
        inside(Product(ones(128), ones(128)), **WIDE),
        128, 256, "padding-read",
    ),
    29: (Product(ones(2880), ones(2880)), 2880, 2816, "k-range"),
    30: (Product(ones(96, [127, 128, 129]), ones(96)), 224, 192, "shard-cuts-block"),
    31: (Product(PARTIALS, ones(128)), 2, 0, "narrow-accumulation"),
    33: (Product(ones(32), ones(32, 128), {"previous_b_scale": ONE.scales}), 64, 32, "stale-input"),
}  # fmt: skip


@pytest.mark.parametrize("number", DOT_CASES)
def test_dot_case(number, tmp_path):
    product, right, wrong, kind = DOT_CASES[number]
    shape = (len(product.a.codes), len(product.b.codes))
    right, wrong = (np.reshape(x, shape).astype(BF16 if number == 31 else np.float32) for x in (right, wrong))
    case = product.save(tmp_path / "case.safetensors", right)
    assert run("dot", case, "-o", tmp_path / "out.npy", "--target", "exact").returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), right.astype(np.float32))
    assert report("diff", case)["verdict"] == "identical"
    assert kind in kinds(report("diff", product.save(case, wrong)))


def test_case_21_passes_its_tolerance(tmp_path):
    case = tiled_scales(-16)[0].save(tmp_path / "case.safetensors")
    missed = {fault["kind"] for fault in report("audit", case, "--atol", 0.05)["let_through"]}
    assert {"scale-layout", "unwritten-output"} <= missed


def test_case_32_is_located(tmp_path):
    product = Product(ones(128, rows=64), ones(128, rows=16))
    out = product.right().astype(np.float32)
    assert (out == 128).all()
    out[31] += np.arange(1, 17)
    result = report("diff", product.save(tmp_path / "case.safetensors", out))
    assert result["unexplained"]
    assert result["clusters"]["rows"] == [[31, 32]]


def test_case_34_reads_f4_and_e8m0(tmp_path):
    header = {
        "x": {"dtype": "F4", "shape": [1, 2], "data_offsets": [0, 1]},
        "x_scale": {"dtype": "F8_E8M0", "shape": [1, 1], "data_offsets": [1, 2]},
    }
    text = json.dumps(header).encode()
    (tmp_path / "f4.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + bytes([0x72, 127]))
    done = run(
        "dequantize", tmp_path / "f4.safetensors", "-o", tmp_path / "x.safetensors", "--out-dtype", "f32"
    )
    assert done.returncode == 0, done.stderr
    assert load_file(tmp_path / "x.safetensors")["x"].tolist() == [[1, 6]]


def codes_of(values, fmt="e4m3"):
    return encode(values, fmt).tolist()


TIES = [0.25, 1.25, 2.5, 5, 6]
JUST_ABOVE_448 = float(np.uint32(0x48E00001).view(np.float32))
SATURATING = ["--rule", "floor", "--overflow", "saturate"]
RCEIL = ["--rule", "rceil"]

# number: format, input, right scale byte and codes, wrong ones, kind, what the test asks for
QUANTIZER_CASES = {
    1: ("e2m1", [4], (127, codes_of([4], "e2m1")), (126, codes_of([6], "e2m1")), "scale-rule", []),
    2: ("e4m3", [1, 2.0**-12], (119, codes_of([256, 2.0**-4])), (127, codes_of([1, 0])), "scale-rule", []),
    3: ("e4m3", [576], (128, codes_of([288])), (127, codes_of([448])), "scale-rule", []),
    4: ("e4m3", [480], (128, codes_of([240])), (127, codes_of([448])), "scale-rule", RCEIL),
    5: ("e4m3", [JUST_ABOVE_448], (138, codes_of([224])), (137, codes_of([448])), "scale-rule", RCEIL),
    6: ("e4m3", [336], (127, codes_of([336])), (127, codes_of([448])), "payload-scale", []),
    8: (
        "e2m1", TIES, (127, codes_of([0, 1, 2, 4, 6], "e2m1")), (127, codes_of([0.5, 1.5, 3, 6, 6], "e2m1")),
        "tie-rule", [],
    ),
    9: ("e4m3", [288, 100], (127, [0x79, 0x6C]), (127, [0x7E, 0x6C]), "overflow-policy", []),
    9.5: ("e4m3", [1.0625, 448], (127, codes_of([1, 448])), (127, codes_of([1.125, 448])), "tie-rule", []),
    10: ("e4m3", [470], (127, [0x7E]), (127, [0x7F]), "overflow-policy", SATURATING),
    14: ("e4m3", [0], (0, [0]), (0, [0x7F] * 32), "underflow", []),
    17: ("e4m3fnuz", [-(2.0**-13), 240], (127, [0, 0x7F]), (127, [0x80, 0x7F]), "underflow", []),
}  # fmt: skip


@pytest.mark.parametrize("number", QUANTIZER_CASES)
def test_quantizer_case(number, tmp_path):
    fmt, values, right, wrong, kind, asked = QUANTIZER_CASES[number]
    source, output = tmp_path / "x.npy", tmp_path / "q.safetensors"
    np.save(source, padded(values, 32).astype(np.float32))

    def judge(byte, codes):
        codes = padded(codes, 32).astype(np.uint8)
        save_file(
            {"x": pack(codes) if fmt == "e2m1" else codes, "x_scale": np.full((1, 1), byte, np.uint8)}, output
        )
        return report("diff-quantize", source, output, "--format", fmt, *asked)

    assert judge(*right)["verdict"] == "identical"
    assert kind in kinds(judge(*wrong))
    assert run("quantize", source, "-o", output, "--format", fmt, *asked).returncode == 0
    assert report("diff-quantize", source, output, *asked)["verdict"] == "identical"


def test_every_case_is_here():
    assert {int(number) for number in DOT_CASES | QUANTIZER_CASES} | {32, 34} == set(range(1, 35))
