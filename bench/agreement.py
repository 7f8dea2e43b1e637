"""Count where mxref's quantize and dequantize differ from torchao's and ml_dtypes', on every finite bf16."""

import ml_dtypes
import numpy as np
import torch
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx

import mxref

ELEMENTS = {
    "e4m3": (torch.float8_e4m3fn, ml_dtypes.float8_e4m3fn),
    "e5m2": (torch.float8_e5m2, ml_dtypes.float8_e5m2),
    "e4m3fnuz": (None, ml_dtypes.float8_e4m3fnuz),
    "e5m2fnuz": (None, ml_dtypes.float8_e5m2fnuz),
    "e2m3": ("fp6_e2m3", ml_dtypes.float6_e2m3fn),
    "e3m2": ("fp6_e3m2", ml_dtypes.float6_e3m2fn),
    "e2m1": (torch.float4_e2m1fn_x2, ml_dtypes.float4_e2m1fn),
}


def blocks() -> torch.Tensor:
    """A block for each finite bf16 as its maximum, with random smaller elements."""
    torch.manual_seed(0)
    tops = torch.arange(0x7F80)[:, None]
    magnitudes = (tops - torch.randint(0, 2500, (0x7F80, 32)) * (torch.arange(32) > 0)).clamp(min=0)
    return (magnitudes - 0x8000 * torch.randint(0, 2, magnitudes.shape)).to(torch.int16).view(torch.bfloat16)


def against_torchao(element: str, x: torch.Tensor) -> None:
    dtype = ELEMENTS[element][0]
    for rule in ("floor", "ceil", "even", "rceil"):
        their_scales, their_codes = (
            t.view(torch.uint8) for t in to_mx(x, dtype, 32, ScaleCalculationMode[rule.upper()])
        )
        codes, scales = (t.view(torch.uint8) for t in mxref.quantize(x, format=element, rule=rule))
        other_scale, other_codes = (scales != their_scales)[:, 0], (codes != their_codes).any(1)
        least = scales[:, 0] == 0
        theirs = to_dtype(
            their_codes.view(dtype) if element in ("e4m3", "e5m2") else their_codes,
            their_scales,
            dtype,
            32,
            torch.bfloat16,
        )
        ours = mxref.dequantize(their_codes, their_scales, format=element)
        print(
            f"torchao {element} {rule:5}: {other_scale.sum()} scales differ; so do the codes of "
            f"{(other_codes & least).sum()} blocks under the byte 0 and {(other_codes & ~least).sum()} others, "
            f"and {(ours.view(torch.int16) != theirs.view(torch.int16)).sum()} dequantized values"
        )


def against_ml_dtypes(element: str, x: np.ndarray) -> None:
    dtype = ELEMENTS[element][1]
    codes, scales = mxref.quantize(x, format=element)
    cast = (x.astype(np.float64) / scales.astype(np.float64)).astype(dtype)
    ours = mxref.dequantize(codes, format=element, out_dtype="f32")
    casts = (ours.view(np.uint32) != cast.astype(np.float32).view(np.uint32)).sum()

    every_code = np.tile(
        (np.arange(256) % 2 ** ml_dtypes.finfo(dtype).bits).astype(np.uint8).view(dtype), (256, 1)
    )
    every_scale = np.arange(256, dtype=np.uint8)[:, None].view(ml_dtypes.float8_e8m0fnu)
    with np.errstate(all="ignore"):
        products = (every_code.astype(np.float64) * every_scale.astype(np.float64)).astype(ml_dtypes.bfloat16)
    table = mxref.dequantize(every_code, every_scale, block="1x256")
    pairs = (
        (table.view(np.uint16) != products.view(np.uint16)) & ~(np.isnan(table) & np.isnan(products))
    ).sum()
    print(f"ml_dtypes {element}: {casts} casts differ, and {pairs} of all (scale, code) pairs")


if __name__ == "__main__":
    values = blocks()
    for name, (torchao_dtype, _) in ELEMENTS.items():
        if torchao_dtype is not None:
            against_torchao(name, values)
        against_ml_dtypes(name, values.float().numpy())
