"""Times golden, diff and scan as whole processes, beside the check that PyTorch users write.

python bench/verify_speed.py build/mxref [SHAPE ...]      (needs torch and GNU time)
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

SHAPES = ["192x5120x576", "1x5120x576", "7x333x1120", "1x8192x8192", "1024x5120x2304"]


def best_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def mxref(*args: object, says: str = "") -> None:
    output = subprocess.run(
        [sys.argv[1], *map(str, args)], capture_output=True, text=True, check=False
    ).stdout
    if not output or says not in output:
        sys.exit(f"mxref {args} did not say '{says}':\n{output}")


def values(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    return (codes.float().view(*scales.shape, 32) * scales.float()[..., None]).flatten(1).double()


def torch_check(path: Path) -> bool:
    """Says only yes or no, and pays for neither starting Python nor importing torch."""
    case = load_file(path)
    exact = values(case["a"], case["a_scale"]) @ values(case["b"], case["b_scale"]).T
    return torch.allclose(case["out"].double(), exact, rtol=1e-2, atol=1)


def time_diffs(folder: Path, shape: str) -> None:
    path, out = folder / "case.safetensors", folder / "out.safetensors"
    row = {"golden": best_seconds(partial(mxref, "golden", "--shape", shape, "-o", path))}
    row["torch"] = best_seconds(partial(torch_check, path))
    row["identical"] = best_seconds(partial(mxref, "diff", path, says="identical"))
    case = load_file(path)
    a, b = values(case["a"], case["a_scale"]).float(), values(case["b"], case["b_scale"]).float()
    transposed = values(case["b"], case["b_scale"].float().view(-1, len(b)).T).float()
    outputs = {
        "within-bound": a @ b.T,
        "scale-transposed": a @ transposed.T,
        "together with": a[:, :-64] @ transposed[:, :-64].T,
        "unexplained": a @ b.T + torch.randn(case["out"].shape) * 30,
    }
    for says, tensor in outputs.items():
        save_file({"out": tensor}, out)
        row[says] = best_seconds(
            partial(mxref, "diff", path, out, says=says), 1 if tensor.numel() > 1e6 else 3
        )
    print(f"{shape:<16}" + "  ".join(f"{name} {seconds:.3f}" for name, seconds in row.items()), flush=True)


def time_scan(folder: Path) -> None:
    weight = {
        "weight": torch.randn(4096, 8192).to(torch.float8_e4m3fn),
        "scale": torch.randint(115, 125, (4096, 256), dtype=torch.uint8),
    }
    for count in (2, 8):
        for i in range(count):
            tensors = {
                f"layers.{4 * i + j}.w1.{key}": x.clone() for j in range(4) for key, x in weight.items()
            }
            save_file(tensors, folder / f"{i}.safetensors")
        gigabytes = sum(file.stat().st_size for file in folder.iterdir()) / 1e9
        rate = gigabytes / best_seconds(partial(mxref, "scan", folder, "--tp", 8, says="lossless"))
        timed = subprocess.run(
            ["time", "-f", "%M", sys.argv[1], "scan", folder], capture_output=True, check=True
        )
        print(f"scan {gigabytes:.2f} GB: {rate:.1f} GB/s, at most {int(timed.stderr) / 1000:.0f} MB resident")


if __name__ == "__main__":
    print(f"seconds, on {os.cpu_count()} cores")
    for each_shape in sys.argv[2:] or SHAPES:
        with tempfile.TemporaryDirectory() as name:
            time_diffs(Path(name), each_shape)
    with tempfile.TemporaryDirectory() as name:
        time_scan(Path(name))
