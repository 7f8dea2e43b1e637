"""Records the time and the DRAM bytes of chains of MXFP8 linears on an NVIDIA GPU, for the simulator's tests.

    python bench/measure_chains.py OUT.csv

Needs PyTorch and Nsight Compute. A case is one CUDA graph: `layers` distinct [n, k] weights, each applied to
m rows and then, if `other_n` is set, followed by a bf16 linear on a distinct [other_n, 4096] weight.
"""

import argparse
import csv
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch.nn.functional import linear

METRICS = ("dram__bytes_read.sum", "dram__bytes_write.sum")
OTHER_K = 4096


class Case(NamedTuple):
    use: str  # "fit" rows may set the hardware's figures; "check" rows only judge them.
    n: int
    k: int
    layers: int
    path: str
    m: int = 1
    other_n: int = 0
    temporaries: str = "held"  # The engine switch of that name.


def cases() -> list[Case]:
    def both(use: str, n: int, k: int, m: int = 1) -> list[Case]:
        layers = 40 if n * k < 20e6 else 8
        return [Case(use, n, k, layers, path, m) for path in ("per-step", "at-load")]

    ladder = (128, 256, 384, 512, 640, 768, 896, 1024, 1280, 1536, 2048, 4096)
    found = [case for k in ladder for case in both("fit", 4096, k)]
    found += [Case("fit", 2048, 1024, layers, "at-load") for layers in (4, 6, 8, 10, 12, 16, 24)]
    found += [Case("fit", 4096, k, 20, "per-step", 1, n) for k in (256, 768) for n in (1024, 3072, 8192)]
    found += both("fit", 4096, 1024, 64)

    # Shards of real models, then shapes drawn at random between 0.3 and 50 million elements.
    shards = [(5120, 576), (1792, 5120), (8192, 1280), (1152, 5120), (7168, 384), (7168, 256), (6144, 768)]
    draw = random.Random(0)
    for _ in range(14):
        n = 128 * draw.randint(8, 80)
        shards.append((n, 32 * max(1, round(10 ** draw.uniform(5.5, 7.7) / n / 32))))
    found += [case for n, k in shards for case in both("check", n, k)]
    found += both("check", 5120, 2304, 8) + both("check", 6144, 384, 32)
    found += [Case("check", 3072, 1536, layers, "at-load") for layers in (2, 4, 7)]
    found += [Case("check", 5120, k, 20, "per-step", 1, n) for k in (288, 576) for n in (2048, 12288)]
    return found + [case._replace(temporaries="freed") for case in found if case.path == "per-step"]


def dequantize(codes: torch.Tensor, scales: torch.Tensor, temporaries: str) -> torch.Tensor:
    """Six kernels in vLLM's order. There a variable holds the f32 copy until the end."""
    wide = codes.float().unflatten(1, (-1, 32))
    factors = (scales.float() - 127).exp2()
    product = wide * factors[..., None]
    if temporaries == "freed":
        del wide, factors
    return product.bfloat16().flatten(1)


def capture(case: Case) -> tuple[torch.cuda.CUDAGraph, object]:
    """The case's graph, and the tensors that must outlive it."""

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda")

    x, other_x = normal(case.m, case.k), normal(case.m, OTHER_K)
    weights = normal(case.layers, case.n, case.k)
    codes = weights.to(torch.float8_e4m3fn)
    scales = torch.randint(120, 130, (case.layers, case.n, case.k // 32), dtype=torch.uint8, device="cuda")
    others = normal(case.layers, case.other_n, OTHER_K)

    def step(layers: int) -> None:
        for i in range(layers):
            per_step = case.path == "per-step"
            linear(x, dequantize(codes[i], scales[i], case.temporaries) if per_step else weights[i])
            if case.other_n:
                linear(other_x, others[i])

    step(1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(case.layers)
    return graph, (x, other_x, weights, codes, scales, others)


def warm_graphs(seconds: float) -> Iterator[torch.cuda.CUDAGraph]:
    """The cases' graphs in order, for as long as `seconds` last."""
    end = time.monotonic() + seconds
    for case in cases():
        if time.monotonic() > end:
            return
        graph, _tensors = capture(case)
        for _ in range(3):
            graph.replay()
        torch.cuda.synchronize()
        yield graph


def median_us(graph: torch.cuda.CUDAGraph) -> float:
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(30)]
    for start, end in events:
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return round(1000 * statistics.median(start.elapsed_time(end) for start, end in events), 1)


def counters(log: Path, seconds: float) -> list[list[int]]:
    """Runs this script again under ncu, which counts one warm replay of each graph."""
    options = "--graph-profiling graph --cache-control none --clock-control none --profile-from-start off"
    options += f" --csv --page raw --print-units base --metrics {','.join(METRICS)}"
    command = [sys.executable, __file__, str(log), "--profiled", "--seconds", str(seconds)]
    subprocess.run(["ncu", *options.split(), "--log-file", str(log), *command], check=True)
    rows = list(csv.DictReader(line for line in log.read_text().splitlines() if line.startswith('"')))
    return [[int(float(row[name].replace(",", ""))) for name in METRICS] for row in rows if row["ID"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "--seconds", type=float, default=600, help="leave out the cases that a pass has not reached by then"
    )
    parser.add_argument("--profiled", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.profiled:
        for graph in warm_graphs(args.seconds):
            torch.cuda.profiler.start()
            graph.replay()
            torch.cuda.synchronize()
            torch.cuda.profiler.stop()
        return

    times = [median_us(graph) for graph in warm_graphs(args.seconds)]
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__, times, flush=True)
    counts = counters(args.out.with_suffix(".ncu.log"), args.seconds)
    with args.out.open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow([*Case._fields, "time_us", "dram_read_bytes", "dram_write_bytes"])
        table.writerows([*case, us, *count] for case, us, count in zip(cases(), times, counts, strict=False))


if __name__ == "__main__":
    main()
