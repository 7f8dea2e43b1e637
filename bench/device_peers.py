"""Times mxref's GPU kernels beside PyTorch's in one run, on CUDA or ROCm, and prints a Markdown table.

Usage: python bench/device_peers.py build/bench/mxref_device_rates [NxK ...]
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch

WEIGHTS = 40
REPLAYS = 21


def time_us(call: Callable[[int], object], keep: bool = False) -> float:
    """The median time of one call, from replays of a graph that holds one call for each weight.

    Outputs that are not kept all get the same memory.
    """
    call(0)
    graph = torch.cuda.CUDAGraph()
    outputs = []
    with torch.cuda.graph(graph):
        for i in range(WEIGHTS):
            outputs.append(call(i))
            if not keep:
                outputs.clear()
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times = []
    time.sleep(0.1)
    for _ in range(REPLAYS + 1):
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        times.append(1e3 * start.elapsed_time(stop) / WEIGHTS)
    return statistics.median(times[1:])


def dequantize(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    blocks = codes.float().unflatten(1, (-1, 32))
    return (blocks * torch.exp2(scales.float() - 127)[..., None]).flatten(1).bfloat16()


def time_peers(n: int, k: int, batches: list[int]) -> dict[int | str, float]:
    """The BLAS library's time for each M, and torch.compile's under the names of the dequantize rows."""
    codes = [(64 * torch.randn(n, k, device="cuda")).to(torch.float8_e4m3fn) for _ in range(WEIGHTS)]
    scales = [torch.randint(116, 124, (n, k // 32), dtype=torch.uint8, device="cuda") for _ in codes]
    torch.compiler.reset()
    compiled = torch.compile(dequantize, dynamic=False)
    times: dict[int | str, float] = {
        op: time_us(lambda i: compiled(codes[i], scales[i]), keep)
        for op, keep in [("dequantize", True), ("dequantize, one buffer", False)]
    }
    weights = list(map(compiled, codes, scales))
    for m in batches:
        x = torch.randn(m, k, dtype=torch.bfloat16, device="cuda")
        times[m] = time_us(lambda i, x=x: torch.nn.functional.linear(x, weights[i]))
    return times


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    lines = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True, check=True).stdout
    rows = [json.loads(line) for line in lines.splitlines()]
    timed = [row for row in rows if "time_us" in row]
    batches = sorted({row["shape"][0] for row in timed if row["op"] == "fused"})
    peers = {}
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, microseconds a call\n")
    print("| N x K | op | M | mxref | without overlap | peer | peer / mxref |\n" + "|---" * 7 + "|")
    for row in timed:
        *batch, n, k = row["shape"]
        m = batch[0] if batch else None
        if (n, k) not in peers:
            peers[n, k] = time_peers(n, k, batches)
        ours, apart, peer = row["time_us"], row["without_overlap_us"], peers[n, k][m or row["op"]]
        print(f"| {n} x {k} | {row['op']} | {m or ''} | {ours} | {apart} | {peer:.2f} | {peer / ours:.2f} |")
    print()
    for row in rows:
        if row["op"] == "dot":
            print(f"dot {row['target']} at {row['shape']}: {row['tmac_per_s']} TMAC/s")


if __name__ == "__main__":
    main()
