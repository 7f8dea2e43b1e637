"""Goldens, as test cases for a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mxref import _core
from mxref._files import Tensors
from mxref._options import CaseOptions, Document, Path, as_text, checked

if TYPE_CHECKING:
    from typing_extensions import Unpack


class GoldenOptions(CaseOptions, total=False):
    """The flags of `mxref golden`."""

    seed: int
    pattern: str | Sequence[str]
    acc: bool
    bias: bool
    a_scale_dtype: str
    b_scale_dtype: str
    weights: Path
    rank: int


GOLDEN_KEYS = GoldenOptions.__optional_keys__ - {"a_k_pack", "b_k_pack"}


class Case:
    """A golden that is made when it is needed, so that a list of them costs nothing. pytest shows its name."""

    def __init__(self, name: str, role: str, settings: dict[str, Any]) -> None:
        self.__name__ = self.name = name
        self.role = role
        """The model's linear, such as "shared_experts.down_proj"."""
        self.settings = settings
        """The keys of the golden's metadata: shape, a_format, b_format, b_block and more."""

    def __repr__(self) -> str:
        return f"<mxref.Case {self.name}>"

    def tensors(self, device: Any = None) -> Tensors:
        """Make a, a_scale, b, b_scale and out, as NumPy arrays or as torch tensors on `device`."""
        return Tensors(*_core.golden(self.settings, device))


def golden(shape: str | Sequence[int], **options: Unpack[GoldenOptions]) -> Case:
    """Give the case of `mxref golden --shape MxNxK`."""
    name = shape if isinstance(shape, str) else "x".join(map(str, shape))
    return Case(name, "", checked(options, GOLDEN_KEYS) | {"shape": name})


def cases(
    model: Document = "deepseek-v4.1-flash",
    *,
    tp: int = 1,
    m: int | Sequence[int] | None = None,
    k_alignment: int | None = None,
    **options: Unpack[GoldenOptions],
) -> list[Case]:
    """Give a case for each quantized linear of one rank and each `m`, for `pytest.mark.parametrize`.

    Where K is no multiple of `k_alignment` (128), `a` is bf16 without scales, as in the engine.
    """
    settings = checked(options, GOLDEN_KEYS) | {"tp": tp, "m": m, "k_alignment": k_alignment}
    return [Case(*spec) for spec in _core.list_goldens(as_text(model), settings)]
