"""Measures how often `mxref diff` names an injected fault, invents one, or fails a right kernel.

MXREF_BIN=build/mxref python bench/diagnosis.py [FIRST_SEED]
"""

import sys
import tempfile
from collections import Counter
from importlib import import_module
from pathlib import Path


def main(first_seed: int) -> int:
    sys.path.append(str(Path(__file__).parents[1] / "tests/cli"))
    injector = import_module("injector")
    with tempfile.TemporaryDirectory() as name:
        known = injector.survey_known(Path(name), 2200, first_seed)
        unknown = injector.survey_unknown(Path(name), 800, first_seed)
        right = injector.survey_right(Path(name), 2000, first_seed)

    named = sum(kind in found for _, kind, _, found in known)
    first = sum(found[:1] == [kind] for _, kind, _, found in known)
    wrongly = sum(bool(found) and kind not in found for _, kind, _, found in known)
    passed = sum(verdict != "mismatch" for _, _, verdict, _ in known)
    unexplained = sum(result["unexplained"] for result in unknown)
    verdicts = Counter(result["verdict"] for result in right)
    print(f"{len(known)} known faults: {named} named ({first} first), {wrongly} misnamed, {passed} passed")
    print(f"{len(unknown)} other faults: {unexplained} unexplained")
    print(f"{len(right)} right kernels: {dict(verdicts)}")
    return int(wrongly + passed + len(unknown) - unexplained + verdicts["mismatch"] > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 0))
