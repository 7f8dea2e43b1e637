"""scan, and goldens of models and real weights, on small checkpoints written here."""

import json
import struct

import ml_dtypes
import numpy as np
import pytest
from mx_numpy import BF16, TYPES, Operand, draw_operand, report, run

DTYPES = {
    "F8_E4M3": TYPES["e4m3"],
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    "U8": np.uint8,
    "I8": np.int8,
    "BF16": BF16,
    "F32": np.float32,
}


def write(path, tensors):
    header, data = {}, b""
    for name, value in tensors.items():
        dtype = next(text for text, known in DTYPES.items() if value.dtype == known)
        header[name] = {
            "dtype": dtype,
            "shape": value.shape,
            "data_offsets": [len(data), len(data) + value.nbytes],
        }
        data += value.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def read(path):
    """Codes and scale bytes come as uint8."""
    data = path.read_bytes()
    start = 8 + struct.unpack("<Q", data[:8])[0]
    header = json.loads(data[8:start])
    del header["__metadata__"]
    return {
        name: np.frombuffer(
            data[start:][slice(*x["data_offsets"])], np.uint8 if "8" in x["dtype"] else DTYPES[x["dtype"]]
        ).reshape(x["shape"])
        for name, x in header.items()
    }


def stored(name, weight):
    codes = weight.stored().view(np.int8 if weight.fmt == "e2m1" else TYPES["e4m3"])
    scales = weight.scales.view(DTYPES["F8_E8M0"]) if weight.scales.dtype == np.uint8 else weight.scales
    return {f"{name}.weight": codes, f"{name}.scale": scales}


def lossy_tiles(weight):
    with np.errstate(all="ignore"):
        values = weight.values()
        lossy = np.isfinite(values) & (values.astype(BF16).astype(float) != values)
    return int(lossy.reshape(len(weight.scales), weight.tile[0], -1, weight.tile[1]).any((1, 3)).sum())


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_scan(rng, tmp_path):
    wild = Operand(
        "e4m3", rng.integers(0, 256, (100, 1024), np.uint8), rng.integers(0, 256, (100, 32), np.uint8)
    )
    block = draw_operand(rng, 256, 256, "e4m3", (128, 128), "varied", f32_scales=True)
    first = stored("layers.0.wq", wild) | stored("layers.0.wk", block) | {"norm.weight": np.ones(8, BF16)}
    second = {"layers.0.wq.scale": first.pop("layers.0.wq.scale")}  # In another file than its weight.
    for layer in range(3):
        second |= stored(f"layers.{layer}.w2", draw_operand(rng, 64, 576, "e4m3", (32, 32), "varied"))
        second |= stored(
            f"layers.{layer}.experts.7.w1", draw_operand(rng, 64, 128, "e2m1", (1, 32), "varied")
        )
    second |= {
        "odd\x1b[31m.weight": np.zeros((8, 64), TYPES["e4m3"]),
        "odd\x1b[31m.scale": np.zeros((3, 5), np.uint8),
    }
    write(tmp_path / "1.safetensors", first)
    write(tmp_path / "2.safetensors", second)

    result = report("scan", tmp_path, "--tp", 4)
    groups = {group["name"]: group for group in result["weights"]}
    assert {name: (x["tensors"], x["format"], x["block"]) for name, x in groups.items()} == {
        "layers.*.wq.weight": (1, "e4m3", "1x32"),
        "layers.*.wk.weight": (1, "e4m3", "128x128"),
        "layers.*.w2.weight": (3, "e4m3", "32x32"),
        "layers.*.experts.*.w1.weight": (3, "e2m1", "1x32"),
    }
    assert result["scale_bytes_0"] == np.sum(wild.scales == 0) > 0
    assert result["scale_bytes_255"] == np.sum(wild.scales == 255) > 0
    assert result["nan_codes"] == np.sum(wild.codes & 0x7F == 0x7F)
    assert groups["layers.*.wq.weight"]["lossy_tiles"] == lossy_tiles(wild) > 0
    assert groups["layers.*.wk.weight"]["lossy_tiles"] == lossy_tiles(block) == 4
    assert groups["layers.*.w2.weight"]["lossless_bf16"]
    assert "144 on a rank, which cuts a block of 32" in groups["layers.*.w2.weight"]["cut"]
    assert "scale tile of 128" in groups["layers.*.wk.weight"]["cut"]
    assert not any(group["cut"] for group in report("scan", tmp_path, "--tp", 2)["weights"])
    assert (len(result["skipped"]), result["other_tensors"]) == (1, 1)
    assert "\x1b" not in run("scan", tmp_path).stdout


def test_scan_refuses_a_truncated_file(rng, tmp_path):
    write(tmp_path / "w.safetensors", stored("w", draw_operand(rng, 8, 64, "e4m3", (1, 32), "varied")))
    (tmp_path / "w.safetensors").write_bytes((tmp_path / "w.safetensors").read_bytes()[:-5])
    done = run("scan", tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_golden_of_a_rank_of_a_real_weight(rng, tmp_path):
    weight = draw_operand(rng, 64, 256, "e4m3", (32, 32), "varied")
    write(tmp_path / "model.safetensors", stored("w2", weight))
    path = tmp_path / "golden.st"
    cut = ["--weights", tmp_path, "--tensor", "w2.weight", "--tp", 4, "--rank", 3, "--axis", "cols"]
    assert run("golden", *cut, "--m", 5, "--target", "exact", "-o", path).returncode == 0
    golden = read(path)
    np.testing.assert_array_equal(golden["b"], weight.codes[:, 192:])
    right = Operand("e4m3", golden["a"], golden["a_scale"]).values() @ weight.values()[:, 192:].T
    np.testing.assert_array_equal(golden["out"], right.astype(np.float32))
    assert run("golden", "--like", path, "-o", tmp_path / "again.st").returncode == 0
    assert (tmp_path / "again.st").read_bytes() == path.read_bytes()


@pytest.fixture
def tiny_model(rng, tmp_path):
    config = {
        "model_type": "llama", "hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 1,
        "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 256,
        "quantization_config": {"quant_method": "fp8", "weight_block_size": [32, 32], "scale_fmt": "ue8m0"},
    }  # fmt: skip
    shapes = {
        "self_attn.q_proj": (128, 128), "self_attn.k_proj": (64, 128), "self_attn.v_proj": (64, 128),
        "self_attn.o_proj": (128, 128), "mlp.gate_proj": (384, 128), "mlp.up_proj": (384, 128),
        "mlp.down_proj": (128, 384),
    }  # fmt: skip
    weights = {name: draw_operand(rng, *shape, "e4m3", (32, 32), "varied") for name, shape in shapes.items()}
    tensors = {}
    for name, weight in weights.items():
        tensors |= stored(f"model.layers.0.{name}", weight)
    write(tmp_path / "model.safetensors", tensors)
    (tmp_path / "config.json").write_text(json.dumps(config))
    return weights


def test_model_suite(tiny_model, tmp_path):
    manifest = report("golden", "--model", tmp_path, "--tp", 4, "--pattern", "all", "-o", tmp_path / "suite")
    assert manifest == json.loads((tmp_path / "suite/manifest.json").read_text())
    assert {entry["file"] for entry in manifest["goldens"]} == {
        x.name for x in (tmp_path / "suite").glob("*.safetensors")
    }
    settings = {entry["settings"]["shape"]: entry["settings"] for entry in manifest["goldens"]}
    assert set(settings) == {f"{m}x{nk}" for m in (1, 33) for nk in ("96x128", "128x32", "192x128", "128x96")}
    assert (settings["1x128x96"]["a_format"], settings["1x128x96"]["target"]) == ("bf16", "gfx950-bf16")
    assert (settings["1x192x128"]["a_format"], settings["1x192x128"]["target"]) == ("e4m3", "gfx950")
    for entry in manifest["goldens"]:
        assert report("diff", tmp_path / "suite" / entry["file"])["verdict"] == "identical"


def test_model_suite_with_real_weights(tiny_model, tmp_path):
    manifest = report(
        "golden",
        "--model",
        tmp_path,
        "--weights",
        tmp_path,
        "--tp",
        4,
        "--rank",
        3,
        "--m",
        2,
        "-o",
        tmp_path / "suite",
    )
    q, k, v = (tiny_model[f"self_attn.{x}_proj"].codes for x in "qkv")
    np.testing.assert_array_equal(
        read(tmp_path / "suite" / manifest["goldens"][0]["file"])["b"], np.vstack([q[96:], k[32:], v[32:]])
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "needs a shape"),
        (["--shape", "8x64"], "MxNxK"),
        (["--shape", "8x64x100"], "multiple of 32"),
        (["--shape", "8x0x64"], "0"),
        (["--shape", "1000000000x1000000000x32"], "1000000000"),
        (["--shape", "8x64x64", "--pattern", "plaid"], "varied"),
        (["--shape", "8x64x64", "--a-format", "bf16"], "gfx950-bf16"),
        (["--shape", "8x64x64", "--tp", "4"], "tp"),
        (["--model", "deepseek-v4.1-flash", "--tp", "7"], "7"),
        (["--model", "llama-3.1-70b"], "no linear with block scales"),
    ],
)
def test_golden_refuses(tmp_path, options, words):
    done = run("golden", *options, "-o", tmp_path / "out")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert words in done.stderr
    assert list(tmp_path.iterdir()) == []
