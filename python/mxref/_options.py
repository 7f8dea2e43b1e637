"""The keywords that several calls share. They are the commands' flags, with `_` for `-`."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any, TypeAlias, TypedDict

Array: TypeAlias = Any
"""A NumPy array or a torch tensor."""
DTypeName: TypeAlias = Any
"""A name such as "e4m3" or "bf16", or a torch, Triton or NumPy dtype."""
Block: TypeAlias = str | tuple[int, int]
Path: TypeAlias = str | os.PathLike[str]
Document: TypeAlias = Path | Mapping[str, Any]
"""A built-in name, a JSON file, or that file's content as a dict."""


class CaseOptions(TypedDict, total=False):
    """The arithmetic of a dot product, and how its operands are stored."""

    target: str | None
    out_dtype: DTypeName
    scale_decode: str | None
    order: str | None
    scaling: str | None
    fast_math: bool | None
    fp16_ovfl: bool | None
    a_format: DTypeName
    b_format: DTypeName
    a_block: Block | None
    b_block: Block | None
    a_layout: str | None
    b_layout: str | None
    a_scale_layout: str | None
    b_scale_layout: str | None
    a_k_pack: bool | None
    b_k_pack: bool | None


def checked(options: Mapping[str, object], allowed: frozenset[str]) -> dict[str, object]:
    """Give `options` as a dict. A misspelt keyword would silently change the result, so it is refused."""
    for key in options:
        if key not in allowed:
            raise TypeError(
                f"unexpected keyword argument {key!r}; the options are {', '.join(sorted(allowed))}"
            )
    return dict(options)


def as_text(document: Document) -> str:
    return json.dumps(document) if isinstance(document, Mapping) else os.fspath(document)


CASE_KEYS = CaseOptions.__optional_keys__
