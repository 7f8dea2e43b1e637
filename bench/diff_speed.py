"""Times `mxref.assert_matches` on right outputs, beside the f64 check that PyTorch users write.

    python bench/diff_speed.py [--device cuda] [SHAPE ...]

Both run in this process, on torch tensors that are already on the device. It needs torch.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import mxref

SHAPES = ["7x333x1120", "1x5120x576", "192x5120x576", "16x7168x2048", "333x3000x1120", "1x8192x8192"]
SHAPES += ["1024x5120x2304", "4096x5120x2304"]
Operands = tuple[Tensor, Tensor, Tensor, Tensor]


def values(codes: Tensor, scales: Tensor) -> Tensor:
    return (codes.float().view(*scales.shape, -1) * scales.float()[..., None]).flatten(1)


def torch_check(out: Tensor, operands: Operands) -> None:
    exact = values(*operands[:2]).double() @ values(*operands[2:]).double().T
    assert torch.allclose(out.double(), exact, rtol=1e-2, atol=1)


def milliseconds(work: Callable[[], object]) -> list[float]:
    """Of at least five calls and about a second, after one that is not timed."""
    work()
    times: list[float] = []
    while len(times) < 5 or sum(times) < 1000:
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return times


def outputs(m: int, n: int, k: int, device: str) -> dict[str, tuple[Tensor, Operands]]:
    """Right kernels' outputs on normal data, with their operands."""
    torch.manual_seed(0)
    x, w = torch.randn(m, k, device=device), torch.randn(n, k, device=device)
    mx: Operands = (*mxref.quantize(x), *mxref.quantize(w))
    a, b = values(*mx[:2]), values(*mx[2:])
    made = {
        "f32 matmul": (a @ b.T, mx),
        "f32 matmul to bf16": ((a @ b.T).bfloat16(), mx),
        "gfx950 to bf16": (mxref.dot(*mx, out_dtype="bf16", device=device), mx),
    }
    if device == "cuda":
        made["bf16 matmul"] = (a.bfloat16() @ b.bfloat16().T, mx)
    if device == "cuda" and n % 16 == 0:
        qa, sa = mxref.quantize(x, format="fp8-channel")
        qb, sb = mxref.quantize(w, format="fp8-channel")
        made["_scaled_mm"] = (
            torch._scaled_mm(qa, qb.T, sa, sb.T, out_dtype=torch.bfloat16),
            (qa, sa, qb, sb),
        )
    return made


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shapes", nargs="*", default=SHAPES, metavar="MxNxK")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    print(
        f"{'MxNxK':16}{'kernel':20}{'verdict':14}{'median ms':>10}{'slowest':>10}{'torch f64':>10}{'ratio':>8}"
    )
    for shape in arguments.shapes:
        m, n, k = map(int, shape.split("x"))
        for kernel, (out, operands) in outputs(m, n, k, arguments.device).items():
            verdict = mxref.assert_matches(out, *operands)["verdict"]
            own = milliseconds(partial(mxref.assert_matches, out, *operands))
            peer = statistics.median(milliseconds(partial(torch_check, out, operands)))
            median = statistics.median(own)
            print(
                f"{shape:16}{kernel:20}{verdict:14}{median:10.1f}{max(own):10.1f}{peer:10.1f}{peer / median:8.2f}"
            )


if __name__ == "__main__":
    main()
