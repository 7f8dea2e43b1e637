"""Times `mxref sim` as a whole process.

python bench/sim_speed.py build/mxref
"""

import os
import statistics
import subprocess
import sys
import time

V41 = "deepseek-v4.1-flash"
TEN = "1,2,4,8,16,32,64,128,256,512"
SWEEP = f"--batch {TEN} --context 1k,2k,4k,8k,16k,32k,64k,128k,512k,1m"
CASES = {
    "V4.1, TP4": f"{V41} --tp 4",
    "V4.1, TP4, batch 256, 1M context": f"{V41} --tp 4 --batch 256 --context 1m",
    "V4.1, TP4, two arms, JSON": f"{V41} --tp 4 --vs dequant=per-step --json",
    "V4-Pro, TP8, before the fixes": "deepseek-v4-pro --tp 8 --engine vllm-before",
    "4,096 linears of 65536x65536": "--linear 65536x65536 --layers 4096 --set mxfp8=emulate,dequant=per-step",
    "V4.1, 1,000 configurations, JSON": f"{V41} --tp 4,8 --speculate 0,1,2,3,5 {SWEEP} --json",
    "V4.1, 10,000 configurations, JSON": f"{V41} --tp 4,8 --speculate 0,1,2,3,5 {SWEEP} --json"
    " --set expert-padding=32,64,128,256,512,dequant=per-step,at-load",
    "Qwen3-235B, 1,000 configurations, CSV": f"qwen3-235b-a22b --tp 4,8 --speculate 0,1,2,3,5 {SWEEP} --csv",
}


def measure(command: list[str]) -> tuple[float, float, float]:
    """Milliseconds on the clock and of CPU time, and the peak resident megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    elapsed = time.perf_counter() - start
    if status != 0:
        sys.exit(f"failed: {' '.join(command)}")
    return 1000 * elapsed, 1000 * (usage.ru_utime + usage.ru_stime), usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    for title, arguments in CASES.items():
        command = [sys.argv[1], "sim", *arguments.split()]
        runs = [measure(command)]
        while len(runs) < 21 and sum(run[0] for run in runs) < 2000:
            runs.append(measure(command))
        clock, cpu, megabytes = map(statistics.median, zip(*runs, strict=True))
        print(f"{title:<40} {clock:8.1f} ms {cpu:8.1f} ms of CPU {megabytes:6.0f} MB")


if __name__ == "__main__":
    main()
