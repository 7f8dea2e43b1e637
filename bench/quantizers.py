"""Run other libraries' quantizers on the CPU; hold mxref's rules against them, and have diff_quantize judge them.

    python bench/quantizers.py FOLDER

FOLDER is the `vllm` folder of an unpacked wheel, which need not be installed. Its Triton kernels run in Triton's
interpreter. torchao and compressed-tensors must be installed.
"""

import ast
import collections
import os
import runpy
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

os.environ["TRITON_INTERPRET"] = "1"

import torch
from compressed_tensors.quantization import QuantizationArgs
from compressed_tensors.quantization.lifecycle.forward import quantize
from compressed_tensors.quantization.utils.helpers import calculate_qparams
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.quantization.quant_primitives import _choose_scale_float8, _quantize_affine_float8

import mxref

E4M3 = torch.float8_e4m3fn
Pair = tuple[torch.Tensor, torch.Tensor]
# A name, the quantizer, what its output is, and the rule that should equal it.
Entry = tuple[str, Callable[[torch.Tensor], Pair], dict[str, str], str | None]


def functions_of(file: Path, names: list[str], folder: str) -> dict[str, Any]:
    """Some functions of a file, without what the file imports. Triton needs their source on disk."""
    text = "from typing import *\nimport torch, triton, triton.language as tl\n"
    text += "MXFP8_BLOCK_SIZE = 32\nMXFP8_VALUE_DTYPE = torch.float8_e4m3fn\n"
    for node in ast.parse(file.read_text()).body:
        if isinstance(node, ast.FunctionDef) and node.name in names:
            text += ast.unparse(node).replace("from vllm.triton_utils import tl, triton", "") + "\n"
    copy = Path(folder) / file.name
    copy.write_text(text)
    return runpy.run_path(str(copy))


def vllm_quantizers(vllm: Path, folder: str) -> Iterator[Entry]:
    """The kernels write f32, which torch then casts, so that nothing rests on the interpreter's fp8."""
    utils = vllm / "model_executor/layers/quantization/utils"
    mx = functions_of(
        utils / "mxfp8_utils.py", ["_mxfp8_quant_triton_kernel", "_mxfp8_e4m3_quantize_torch"], folder
    )
    groups = functions_of(utils / "fp8_utils.py", ["_per_token_group_quant_fp8"], folder)

    def mx_kernel(x: torch.Tensor) -> Pair:
        rows, k = x.shape
        scaled, scales = torch.empty(x.shape), torch.empty(rows, k // 32, dtype=torch.uint8)
        strides = (*x.stride(), *scaled.stride(), *scales.stride())
        kernel = mx["_mxfp8_quant_triton_kernel"]()
        kernel[1, 1](x.float(), scaled, scales, rows, k, *strides, rows, k, 448.0, 2.0**-126, False)
        return scaled.clamp(-448, 448).to(E4M3), scales

    def group_kernel(dtype: torch.dtype, limit: float, x: torch.Tensor) -> Pair:
        rows, k = x.shape
        scaled, scales = torch.empty(x.shape), torch.empty(rows, k // 128)
        kernel = groups["_per_token_group_quant_fp8"]
        kernel[scales.numel(),](x.float(), scaled, scales, 128, k, k, 1e-10, -limit, limit, False, 128)
        return scaled.to(dtype), scales

    yield "vLLM MXFP8, Triton", mx_kernel, {"format": "e4m3"}, "vllm"
    yield "vLLM MXFP8, torch", mx["_mxfp8_e4m3_quantize_torch"], {"format": "e4m3"}, "vllm-torch"
    for name, dtype, limit in (("e4m3", E4M3, 448.0), ("e4m3fnuz", torch.float8_e4m3fnuz, 224.0)):
        options = {"format": name, "block": "1x128"}
        yield f"vLLM 1x128 {name}, Triton", partial(group_kernel, dtype, limit), options, "vllm-triton-f32"

    names = ["ceil_div", "align", "ceil_to_ue8m0", "_quantize_to_fp4_e2m1"]
    names += ["per_token_cast_to_fp8", "per_token_cast_to_fp4"]
    deepgemm = functions_of(vllm / "third_party/deep_gemm/utils/math.py", names, folder)
    for bits, name in ((8, "e4m3"), (4, "e2m1")):
        cast = deepgemm[f"per_token_cast_to_fp{bits}"]
        options = {"format": name, "block": "1x128", "scale_dtype": "f32"}
        yield f"DeepGEMM {name}", partial(cast, use_ue8m0=True), options, "deepgemm"
        yield f"DeepGEMM {name}, f32 scales", partial(cast, use_ue8m0=False), options, None


def torchao_mx(dtype: Any, rule: str, x: torch.Tensor) -> Pair:
    scales, codes = to_mx(
        x.float() if x.dtype == torch.float16 else x, dtype, 32, ScaleCalculationMode[rule.upper()]
    )
    return codes.view(torch.uint8), scales.view(torch.uint8)


def torchao_float8(x: torch.Tensor) -> Pair:
    scales = _choose_scale_float8(x, [1, 128], hp_value_lb=1e-12 if x.dtype != torch.float16 else 1e-4)
    return _quantize_affine_float8(x, scales), scales


def compressed_tensors(x: torch.Tensor) -> Pair:
    how = QuantizationArgs(num_bits=8, type="float", strategy="group", group_size=128, symmetric=True)
    groups = x.unflatten(-1, (-1, 128))
    scales, zeros = calculate_qparams(groups.amin(-1), groups.amax(-1), how)
    return quantize(x, scales, zeros, how, dtype=E4M3), scales


def other_quantizers() -> Iterator[Entry]:
    for name, dtype in (
        ("e4m3", E4M3),
        ("e5m2", torch.float8_e5m2),
        ("e2m3", "fp6_e2m3"),
        ("e2m1", torch.float4_e2m1fn_x2),
    ):
        for rule in ("floor", "ceil", "even", "rceil"):
            yield f"torchao {name} {rule}", partial(torchao_mx, dtype, rule), {"format": name}, None
    yield "torchao 1x128", torchao_float8, {"format": "e4m3", "block": "1x128"}, None
    yield "compressed-tensors 1x128", compressed_tensors, {"format": "e4m3", "block": "1x128"}, None


def inputs() -> Iterator[torch.Tensor]:
    torch.manual_seed(0)
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        normal = torch.randn(16, 512)
        gaps = normal * (torch.rand(16, 1) < 0.7)
        nans = torch.where(torch.rand(16, 512) < 0.003, torch.nan, normal)
        varied = normal * torch.exp2(torch.empty(16, 1).uniform_(-8, 8))
        for x in (normal, normal * 0.02, normal**3, torch.rand(16, 512), gaps, nans, varied):
            yield x.to(dtype)


def differences(ours: torch.Tensor, theirs: torch.Tensor) -> int:
    """How many items have other bytes. All NaN codes count as one."""
    differ = (ours.view(torch.uint8) != theirs.view(torch.uint8)).view(ours.numel(), -1).any(1)
    if theirs.dtype.is_floating_point:
        differ &= ~(ours.float().isnan() & theirs.float().isnan()).flatten()
    return int(differ.sum())


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, quantizer, options, rule in [
            *vllm_quantizers(Path(sys.argv[1]), folder),
            *other_quantizers(),
        ]:
            verdicts: collections.Counter[str] = collections.Counter()
            different = 0
            for x in inputs():
                codes, scales = quantizer(x)
                verdicts[mxref.diff_quantize(x, codes, scales, **options)["verdict"]] += 1
                if rule:
                    different += sum(
                        map(differences, mxref.quantize(x, rule=rule, **options), (codes, scales))
                    )
            against = f"; {different} scales and codes differ from {rule}" if rule else ""
            print(f"{name:30}{dict(verdicts)}{against}")


if __name__ == "__main__":
    main()
