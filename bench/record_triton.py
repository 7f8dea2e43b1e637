"""Record what Triton computes on a Hopper GPU in the corners of tl.dot and tl.dot_scaled, as case files.

`python bench/record_triton.py FOLDER SEEDS` compares the outputs of all seeds with mxref, and keeps the files of
the last. Those in data/vectors/h100-triton that state a target came from it.
"""

import sys
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl
from safetensors.torch import save_file

import mxref

SIDE = 64  # The least tile that wgmma takes.
DTYPES = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}


@triton.jit
def tile(base: tl.tensor, rows: tl.constexpr, cols: tl.constexpr, stride: tl.constexpr) -> tl.tensor:
    return tl.load(base + tl.arange(0, rows)[:, None] * stride + tl.arange(0, cols)[None, :])


@triton.jit
def kernel(
    a: tl.tensor, a_scale: tl.tensor, b: tl.tensor, b_scale: tl.tensor, acc: tl.tensor, out: tl.tensor,
    A: tl.constexpr, B: tl.constexpr, A_COLS: tl.constexpr,
    B_COLS: tl.constexpr, STEPS: tl.constexpr, KIND: tl.constexpr, FAST: tl.constexpr,
) -> None:  # fmt: skip
    total = tile(acc, 64, 64, 64)
    for step in tl.range(STEPS):
        x = tile(a + step * A_COLS, 64, A_COLS, STEPS * A_COLS)
        w = tile(b + step * B_COLS, 64, B_COLS, STEPS * B_COLS).T
        if KIND == "dot":
            total = tl.dot(x, w, total)
        elif KIND == "software":
            total += tl.dot(x, w) * tile(a_scale + step, 64, 1, STEPS) * tl.load(b_scale + step)
        elif a_scale is None:
            total = tl.dot_scaled(x, None, A, w, tile(b_scale + 4 * step, 64, 4, 4 * STEPS), B, total, FAST)
        else:
            sx = tile(a_scale + 4 * step, 64, 4, 4 * STEPS)
            sw = tile(b_scale + 4 * step, 64, 4, 4 * STEPS)
            total = tl.dot_scaled(x, sx, A, w, sw, B, total, FAST)
    tl.store(out + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :], total)


def integers(least: int, most: int, *shape: int) -> torch.Tensor:
    return torch.randint(least, most + 1, shape)


def floats(dtype: torch.dtype, least: int, most: int, cols: int, specials: bool = False) -> torch.Tensor:
    """Rows whose magnitudes run from 2^least to 2^most; some are mostly zeros, and a few hold Inf or NaN."""
    exponents = torch.linspace(least, most, SIDE).round()[:, None] + integers(-3, 0, SIDE, cols)
    values = (
        (1 + torch.rand(SIDE, cols, dtype=torch.float64))
        * (2 * integers(0, 1, SIDE, cols) - 1)
        * 2.0**exponents
    )
    values[::5] *= torch.rand(len(values[::5]), cols) < 0.05
    values[7] *= 0
    values = values.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max)
    if specials:
        values[[11, 23, 23, 37], [3, 5, 40, 9]] = torch.tensor(
            [torch.inf, torch.inf, -torch.inf, torch.nan]
        ).double()
    return values.float().to(dtype)


def codes(element: str, cols: int = 128) -> torch.Tensor:
    if element == "e2m1":
        return integers(0, 255, SIDE, cols // 2).to(torch.uint8)
    return floats(DTYPES[element], -6, 7, cols)


def scales(least: int, most: int) -> torch.Tensor:
    """Row i has bytes near the i-th of an even run from `least` to `most`."""
    run = torch.linspace(least, most, SIDE).round()[:, None]
    return (run + integers(-1, 1, SIDE, 4)).clamp(0, 255).to(torch.uint8)


def record(
    folder: Path, name: str, kind: str, formats: str, tensors: dict[str, torch.Tensor], **metadata: str
) -> None:
    a_format, b_format = formats.split()
    steps = tensors["b_scale"].shape[1] if kind == "software" else 1
    on_gpu = {key: value.cuda() for key, value in ({"acc": torch.zeros(SIDE, SIDE)} | tensors).items()}
    out = torch.empty(SIDE, SIDE, device="cuda")
    a_cols, b_cols = (tensors[side].shape[1] // steps for side in "ab")
    kernel[(1,)](
        *map(on_gpu.get, ("a", "a_scale", "b", "b_scale", "acc")), out, a_format, b_format,
        a_cols, b_cols, steps, kind, "fast_math" in metadata,
        enable_fp_fusion=kind != "software" or metadata.get("order") == "fma",
    )  # fmt: skip
    is_fp8 = kind != "dot_scaled" and a_format.startswith("e")
    metadata |= {"a_format": a_format, "b_format": b_format, "target": "sm90-fp8" if is_fp8 else "sm90-bf16"}
    metadata |= {"scale_decode": "flush", "gpu": torch.cuda.get_device_name(), "triton": triton.__version__}
    save_file(tensors | {"out": out.cpu()}, folder / f"{name}.safetensors", metadata)


def cases() -> list[tuple[str, str, str, dict[str, torch.Tensor], dict[str, str]]]:
    def pair(formats: str, a_scale: torch.Tensor | None, b_scale: torch.Tensor) -> dict[str, torch.Tensor]:
        a, b = map(codes, formats.split())
        return {"a": a, "b": b, "b_scale": b_scale} | ({} if a_scale is None else {"a_scale": a_scale})

    def plain(
        a: torch.dtype, b: torch.dtype, span: tuple[int, int], acc: tuple[int, int]
    ) -> dict[str, torch.Tensor]:
        addend = floats(torch.float32, *acc, SIDE, True).T.contiguous()
        return {"a": floats(a, *span, 64, True), "b": floats(b, *span, 64), "acc": addend}

    bf16, f16, e4m3, e5m2 = (DTYPES[element] for element in ("bf16", "fp16", "e4m3", "e5m2"))
    software = {
        "a": codes("e4m3", 256),
        "b": codes("e4m3", 256),
        "a_scale": torch.rand(SIDE, 2),
        "b_scale": torch.rand(1, 2),
    }
    # Without negative codes, a scale read as Inf gives Inf and not NaN.
    positive = {side: codes("e4m3").float().abs().to(e4m3) for side in "ab"}
    topmost = pair("e4m3 e4m3", scales(0, 130), scales(244, 258))
    return [
        ("dot-bf16-subnormal", "dot", "bf16 bf16", plain(bf16, bf16, (-85, -58), (-150, -120)), {}),
        ("dot-bf16-overflow", "dot", "bf16 bf16", plain(bf16, bf16, (55, 68), (115, 130)), {}),
        ("dot-f16-acc", "dot", "fp16 fp16", plain(f16, f16, (-24, 15), (-60, 40)), {}),
        ("dot-e5m2_e4m3-acc", "dot", "e5m2 e4m3", plain(e5m2, e4m3, (-12, 9), (-30, 30)), {}),
        ("dot-e5m2-subnormal-acc", "dot", "e5m2 e5m2", plain(e5m2, e5m2, (-40, -14), (-150, -122)), {}),
        ("dot_scaled-f16_e4m3", "dot_scaled", "fp16 e4m3", pair("fp16 e4m3", None, scales(98, 146)), {}),
        ("dot_scaled-bf16_e2m1", "dot_scaled", "bf16 e2m1", pair("bf16 e2m1", scales(0, 255), scales(100, 140)), {}),
        ("dot_scaled-fast_math", "dot_scaled", "e4m3 e4m3", topmost | positive, {"fast_math": "true"}),
        ("dot-128x128-scales", "software", "e4m3 e4m3", software, {}),
        ("dot-128x128-scales-fma", "software", "e4m3 e4m3", software, {"order": "fma"}),
    ]  # fmt: skip


def differences(path: Path) -> int:
    case = mxref.load(path, device="cpu")
    options: dict[str, Any] = {
        key: value for key, value in case.metadata.items() if key not in ("gpu", "triton")
    }
    ours = mxref.dot(
        case["a"], case.get("a_scale"), case["b"], case.get("b_scale"), acc=case.get("acc"), **options
    )
    return int((ours.view(torch.int32) != case["out"].view(torch.int32)).sum())


def main(folder: Path, seeds: int) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    outputs = wrong = 0
    for seed in reversed(range(seeds)):
        torch.manual_seed(seed)
        for name, kind, formats, tensors, metadata in cases():
            record(folder, name, kind, formats, tensors, **metadata)
            outputs += SIDE * SIDE
            wrong += differences(folder / f"{name}.safetensors")
    print(f"{wrong} of {outputs} outputs differ from mxref's bits")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
