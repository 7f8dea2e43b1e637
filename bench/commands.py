"""Time each command as a whole process at a usual size and at ten times that, and Python calls.

python bench/commands.py build/mxref
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import ml_dtypes
import numpy as np

import mxref

# {n} is the weight's rows.
COMMANDS = [
    "quantize x.npy -o q.st",
    "dequantize q.st -o w.st",
    "diff-quantize x.npy q.st",
    "scan q.st",
    "golden --shape 64x{n}x2304 -o case.st",
    "dot case.st -o other.st --target sm90-bf16",
    "diff other.st",
    "diff case.st --b-scale-layout nvidia-128x4",
    "audit case.st --cosine 0.9",
]


def measure(command: list[str], folder: str) -> tuple[float, float]:
    """Give the least of three times in seconds, and the peak memory in MB, mapped files included."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        # The peak is measured by a small parent, since a child starts from its parent's.
        timed = ["/usr/bin/time", "-qf", "%M", *command]
        done = subprocess.run(timed, cwd=folder, capture_output=True, text=True, check=False)
        times.append(time.perf_counter() - start)
        if done.returncode > 1:
            sys.exit(done.stderr)
    return min(times), int(done.stderr) * 1024 / 1e6


def time_commands(program: str) -> None:
    rows = dict.fromkeys(COMMANDS, "")
    for n in (5120, 51200):
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder) / "x.npy", np.random.default_rng(0).standard_normal((n, 2304), np.float32))
            for command in COMMANDS:
                seconds, megabytes = measure([program, *command.format(n=n).split()], folder)
                rows[command] += f"{seconds:9.3f} s{megabytes:6.0f} MB"
    print(f"{'a weight of':44}{'5120 x 2304':>20}{'51200 x 2304':>20}")
    for command, figures in rows.items():
        print(f"{command:44}{figures}")


def time_small_calls() -> None:
    x = np.ones((1, 32), np.float32)
    q, s = mxref.quantize(x)
    y = mxref.dot(q, s, q, s)
    calls: dict[str, Callable[[], object]] = {
        "quantize": lambda: mxref.quantize(x),
        "dequantize": lambda: mxref.dequantize(q, s),
        "dot": lambda: mxref.dot(q, s, q, s),
        "assert_matches": lambda: mxref.assert_matches(y, q, s, q, s),
    }
    for name, call in calls.items():
        print(f"mxref.{name} of one block: {min(timeit.repeat(call, number=100, repeat=9)) * 1e4:.1f} us")
    script = "import time; start = time.perf_counter(); import mxref; print(time.perf_counter() - start)"
    seconds = min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5))
    print(f"import mxref: {seconds * 1e3:.0f} ms")


def time_large_calls() -> None:
    """The same calls as rows of mxref_rates."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((8192, 8192), np.float32).astype(ml_dtypes.bfloat16)
    quantized = mxref.quantize(x)
    a, b = (mxref.quantize(x[:rows, :2304]) for rows in (256, 5120))
    calls: dict[str, Callable[[], object]] = {
        "quantize [8192, 8192]": lambda: mxref.quantize(x),
        "dequantize [8192, 8192]": lambda: mxref.dequantize(*quantized),
        "dot exact 256x5120x2304": lambda: mxref.dot(*a, *b, target="exact"),
        "dot gfx950 256x5120x2304": lambda: mxref.dot(*a, *b),
    }
    for name, call in calls.items():
        print(f"mxref.{name}: {np.median(timeit.repeat(call, number=1, repeat=21)) * 1e3:.2f} ms")


if __name__ == "__main__":
    time_commands(os.path.abspath(sys.argv[1]))
    time_small_calls()
    time_large_calls()
