"""Runs a real tl.dot_scaled kernel on a GPU, right and with planted bugs, for `mxref diff` to judge.

    mxref golden --shape 32x64x288 -o case.safetensors
    python bench/triton_kernels.py case.safetensors outputs
    mxref diff case.safetensors outputs/k-range.safetensors

The case is e4m3 with 1x32 scales. An output named for a fault kind should get that name.
"""

import sys
from pathlib import Path

import torch
import triton
import triton.language as tl
from safetensors.torch import load_file, save_file

# name: the kernel's arguments that differ from the plain right ones.
KERNELS: dict[str, dict[str, object]] = {
    "right": {},
    "right-small-tiles": {"TILE": 16},
    "right-atomic-split": {"SPLITS": 3},
    "right-software-scales": {"SOFTWARE": True, "TILE_K": 32},
    "scale-transposed": {"BUG": "scale strides"},
    "k-range": {"BUG": "loop count"},
    "padding-read": {"BUG": "no mask"},
    "narrow-accumulation": {"SPLITS": 3, "dtype": torch.bfloat16},
}


@triton.jit
def gemm(
    a: tl.tensor,
    a_scale: tl.tensor,
    b: tl.tensor,
    b_scale: tl.tensor,
    out: tl.tensor,
    M: int,
    N: int,
    K: int,
    TILE: tl.constexpr,
    TILE_K: tl.constexpr,
    SPLITS: tl.constexpr,
    SOFTWARE: tl.constexpr,
    BUG: tl.constexpr,
) -> None:
    m = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    n = tl.program_id(1) * TILE + tl.arange(0, TILE)[:, None]
    tiles = K // TILE_K if BUG == "loop count" else tl.cdiv(K, TILE_K)
    end = tiles * TILE_K if BUG == "no mask" else K
    share = tl.cdiv(tiles, SPLITS)
    acc = tl.zeros((TILE, TILE), tl.float32)
    for tile in range(tl.program_id(2) * share, tl.minimum(tiles, (tl.program_id(2) + 1) * share)):
        k = tile * TILE_K + tl.arange(0, TILE_K)[None, :]
        g = tile * (TILE_K // 32) + tl.arange(0, TILE_K // 32)[None, :]
        a_place = g * M + m if BUG == "scale strides" else m * (K // 32) + g
        x = tl.load(a + m * K + k, (m < M) & (k < end), 0)
        w = tl.load(b + n * K + k, (n < N) & (k < end), 0)
        sx = tl.load(a_scale + a_place, (m < M) & (g * 32 < end), 127)
        sw = tl.load(b_scale + n * (K // 32) + g, (n < N) & (g * 32 < end), 127)
        if SOFTWARE:
            part = tl.dot(x.to(tl.float8e4nv, bitcast=True), tl.trans(w.to(tl.float8e4nv, bitcast=True)))
            x_factor = (sx.to(tl.int32) << 23).to(tl.float32, bitcast=True)
            w_factor = (sw.to(tl.int32) << 23).to(tl.float32, bitcast=True)
            acc += part * x_factor * tl.trans(w_factor)
        else:
            acc = tl.dot_scaled(x, sx, "e4m3", tl.trans(w), sw, "e4m3", acc)
    place, inside = out + m * N + tl.trans(n), (m < M) & (tl.trans(n) < N)
    if SPLITS > 1:
        tl.atomic_add(place, acc.to(out.dtype.element_ty), inside)
    else:
        tl.store(place, acc.to(out.dtype.element_ty), inside)


def on_gpu(tensor: torch.Tensor) -> torch.Tensor:
    """The bytes, followed by some of the sort that an unmasked load might meet."""
    data = tensor.view(torch.uint8).flatten()
    return torch.cat([data, data.flip(0)[:512]]).cuda()


def main(case_path: str, folder: str) -> None:
    case = load_file(case_path)
    (rows, k), cols = case["a"].shape, len(case["b"])
    operands = [on_gpu(case[name]) for name in ("a", "a_scale", "b", "b_scale")]
    made_on = {"gpu": torch.cuda.get_device_name(), "triton": triton.__version__}
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, changes in KERNELS.items():
        options = {"TILE": 64, "TILE_K": 128, "SPLITS": 1, "SOFTWARE": False, "BUG": ""} | changes
        out = torch.zeros(rows, cols, dtype=options.pop("dtype", torch.float32), device="cuda")
        grid = (triton.cdiv(rows, options["TILE"]), triton.cdiv(cols, options["TILE"]), options["SPLITS"])
        gemm[grid](*operands, out, rows, cols, k, **options)
        save_file({"out": out.cpu()}, Path(folder) / f"{name}.safetensors", made_on)


if __name__ == "__main__":
    main(*sys.argv[1:])
