"""Running a user's kernel on a case, between guard bytes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from mxref import _core
from mxref._cases import Case
from mxref._options import Array
from mxref._verify import Mismatch, Report, warn_if_inconclusive


class Fills(NamedTuple):
    """The guard bytes of one run."""

    inputs: int
    out: int


class Run(NamedTuple):
    place: str
    fills: Fills
    out: Array


GUARD_BYTES = 1 << 16
# 0xFF is NaN in every type, and 0x7F a scale of one and a NaN code. The two sides differ in some runs, so that
# a copy from beyond an input to beyond `out` shows.
GUARD_FILLS = (Fills(0xFF, 0xFF), Fills(0x7F, 0x00), Fills(0x00, 0x7F))
POISON = 0xFF
INPUTS = ("a", "a_scale", "b", "b_scale")


def is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return is_torch(value) or (numpy is not None and isinstance(value, numpy.ndarray))


def copy_of(array: Array) -> Array:
    return array.detach().clone() if is_torch(array) else array.copy()


def bytes_of(array: Array) -> Array:
    if is_torch(array):
        return array.contiguous().reshape(-1).view(sys.modules["torch"].uint8)
    return array.ravel().view("uint8")


def same_bits(x: Array, y: Array) -> bool:
    return x.dtype == y.dtype and x.shape == y.shape and bool((bytes_of(x) == bytes_of(y)).all())


class Library:
    """The few things that NumPy and torch spell differently."""

    def __init__(self, device: Any) -> None:
        torch = sys.modules.get("torch")
        if device == "auto":
            device = "cuda" if torch and torch.cuda.is_available() else None
        self.device = device
        self.module: Any = __import__("numpy" if device is None else "torch")

    def full(self, count: int, byte: int) -> Array:
        place = {} if self.device is None else {"device": self.device}
        return self.module.full((count,), byte, dtype=self.module.uint8, **place)

    def for_triton(self, array: Array) -> Array:
        """Triton takes scale bytes and pairs of e2m1 only as uint8."""
        return (
            array.view(self.module.uint8)
            if any(part in str(array.dtype) for part in ("e8m0", "e2m1"))
            else array
        )


class Guarded:
    """A copy of an array with `fill` before and after it."""

    def __init__(self, library: Library, source: Array, fill: int) -> None:
        self.fill = fill
        self.source = bytes_of(source)
        self.buffer = library.full(len(self.source) + 2 * GUARD_BYTES, fill)
        self.inside = self.buffer[GUARD_BYTES:-GUARD_BYTES]
        self.inside[:] = self.source
        self.array = self.inside.view(source.dtype).reshape(source.shape)

    def damage(self, name: str) -> str | None:
        if (self.buffer[:GUARD_BYTES] != self.fill).any():
            return f"wrote before the start of {name}"
        if (self.buffer[-GUARD_BYTES:] != self.fill).any():
            return f"wrote past the end of {name}"
        return f"changed its input {name}" if name != "out" and (self.inside != self.source).any() else None


def output_in(returned: Any, shape: tuple[int, ...]) -> Array | None:
    """Give the array that a kernel returned, or of a tuple or list the only array that has the output's shape."""
    if is_array(returned):
        return returned
    if not isinstance(returned, tuple | list):
        return None
    arrays = {id(item): item for item in returned if is_array(item)}.values()
    fitting = [item for item in arrays if tuple(item.shape) in (shape, (1, *shape))]
    if len(fitting) > 1:
        raise TypeError(
            f"the kernel returned {len(fitting)} arrays of shape {list(shape)}; return only its output"
        )
    return fitting[0] if fitting else None


def run_guarded(
    kernel: Callable[..., Any],
    takes_out: bool,
    library: Library,
    tensors: dict[str, Array],
    fills: Fills,
    place: str,
) -> Array:
    """Run the kernel once between guard bytes, and give a copy of its output, which it may reuse."""
    __tracebackhide__ = True
    guarded = {
        name: Guarded(library, array, fills.inputs) for name, array in tensors.items() if name != "out"
    }
    if takes_out:
        guarded["out"] = Guarded(library, tensors["out"], fills.out)
        guarded["out"].inside[:] = POISON
    arrays = {name: item.array for name, item in guarded.items()}
    operands = [arrays.pop(name, None) for name in INPUTS]
    returned = kernel(*operands, **arrays)
    for name, item in guarded.items():
        if damage := item.damage(name):
            raise Mismatch(f"{place}: the kernel {damage}")

    if takes_out and (guarded["out"].inside != POISON).any():
        return copy_of(arrays["out"])
    shape = tuple(tensors["out"].shape)
    if (out := output_in(returned, shape)) is not None:
        return copy_of(out)
    if takes_out:
        return copy_of(arrays["out"])  # The diagnosis will say that it is unwritten.
    raise TypeError(
        f"the kernel returned {'None' if returned is None else f'a {type(returned).__name__}'}, but must return a "
        f"NumPy array or a torch tensor of shape {list(shape)}, or write to a parameter called out"
    )


def check(
    kernel: Callable[..., Any],
    case: Case,
    *,
    device: Any = "auto",
    repeats: int = 2,
    deterministic: bool = False,
    **options: Any,
) -> Report:
    """Run `kernel(a, a_scale, b, b_scale)` on `case`, and raise `Mismatch` with the diagnosis if it is wrong.

    The kernel writes its output to a parameter called `out`, or else returns it, alone or in a tuple. It also gets
    `acc`, `bias`, `a_scale_2` and `b_scale_2` if the case has them. Each array lies between guard bytes, and the
    kernel runs `repeats` times for each of three fillings. The arrays are torch tensors on `device`, or NumPy arrays
    if that is None; "auto" is the GPU if torch has been imported and sees one. With a `target`, only its bits pass;
    with `deterministic`, all runs must give the same bits.

    The other options are those of `diff`, and default to the case's own, as they do for the command.
    """
    import inspect  # It would double the time that `import mxref` takes.

    __tracebackhide__ = True
    if repeats < 1:
        raise ValueError(f"repeats is {repeats}, but must be at least 1")
    library = Library(device)
    made = case.tensors(library.device)
    tensors = {name: library.for_triton(array) for name, array in made.items()}
    inputs = {name: array for name, array in tensors.items() if name != "out"}
    takes_out = "out" in inspect.signature(kernel).parameters
    options.setdefault("blind_spots", False)

    runs: list[Run] = []  # One for each distinct output.
    # All runs come before any verdict: a stray store that one fill hides also spoils the output.
    for number, fills in enumerate(GUARD_FILLS * repeats, 1):
        place = f"{case.name}, run {number}, with 0x{fills.inputs:02X} around each input"
        run = Run(place, fills, run_guarded(kernel, takes_out, library, tensors, fills, place))
        if not any(same_bits(run.out, earlier.out) for earlier in runs):
            runs.append(run)

    # Zeros beyond an array disturb the diagnosis least.
    runs.sort(key=lambda run: run.fills.inputs)
    reports = [Report(*_core.diff({"out": run.out, **inputs}, options, made.metadata)) for run in runs]
    for run, report in zip(runs, reports, strict=True):
        if report["verdict"] != "mismatch":
            continue
        hint = "; another run was right, so it reads beyond an array or has a race" if any(reports) else ""
        raise Mismatch(f"{run.place}{hint}\n{report}", report)
    if deterministic and len(runs) > 1:
        raise Mismatch(
            f"{runs[0].place}: the output is within the bound, but its bits differ from another run's",
            reports[0],
        )
    warn_if_inconclusive(*reports)
    return reports[0]
