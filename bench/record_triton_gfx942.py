"""Record how Triton widens an operand of tl.dot_scaled on gfx942, without a GPU.

`python bench/record_triton_gfx942.py FILE` compiles a dot for gfx942, cuts out of its LLVM IR the instructions
that lead from an element and its scale byte to the MFMA's operand, and runs those on the host. It needs Triton,
and a clang that reads Triton's IR, which $CLANG may name.

FILE gets a tensor such as `e4m3_to_bf16`, [scale bytes, codes], for each pair of formats, `e4m3_to_bf16_fast_math`
likewise, and `e4m3_to_bf16_unscaled`, [1, codes]. The tensor `scale_bytes` lists the rows; `--all` takes all 256.
data/vectors/gfx942-triton came from it.
"""

import argparse
import ctypes
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import triton
import triton.language as tl
from safetensors.numpy import save_file
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

# Both ends of the byte's range, and where products leave the range of bf16 or f16.
SCALE_BYTES = [0, 1, 3, 8, 96, 102, 103, 112, 127, 135, 143, 152, 247, 254, 255]
VALUE = r"%[\w.]+"

# The two AMD instructions that the widening uses. `perm` picks bytes, and `cvt` decodes two e4m3fnuz with `fnuz`.
AMD_INSTRUCTIONS = """
#include <math.h>
unsigned perm(unsigned high, unsigned low, unsigned selectors) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 32; i += 8) {
    const unsigned selector = selectors >> i & 0xFF;
    if (selector >= 8 && selector != 12) __builtin_trap();
    if (selector < 8) result |= (unsigned)(bytes >> 8 * selector & 0xFF) << i;
  }
  return result;
}
float fnuz(unsigned word) {
  const int field = word >> 3 & 15, fraction = word & 7;
  if ((word & 0xFF) == 0x80) return NAN;
  return (word & 0x80 ? -1 : 1) * (field > 0 ? ldexpf(8 + fraction, field - 11) : ldexpf(fraction, -10));
}
"""
PRELUDE = """
declare i32 @perm(i32, i32, i32)
declare float @fnuz(i32)
define <2 x float> @cvt(i32 %word, i1 %high) {
  %shift = select i1 %high, i32 16, i32 0
  %first = lshr i32 %word, %shift
  %second = lshr i32 %first, 8
  %x = call float @fnuz(i32 %first)
  %y = call float @fnuz(i32 %second)
  %half = insertelement <2 x float> poison, float %x, i64 0
  %both = insertelement <2 x float> %half, float %y, i64 1
  ret <2 x float> %both
}
"""


@triton.jit
def dot(
    a: tl.tensor,
    b: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    wide: tl.constexpr,
    element: tl.constexpr,
    scaled: tl.constexpr,
    fast: tl.constexpr,
) -> None:
    side = tl.arange(0, 32)
    square = side[:, None] * 32 + side[None, :]
    packed_k = tl.arange(0, 16 if element == "e2m1" else 32)
    codes = tl.load(b + packed_k[:, None] + side[None, :] * 32)
    scale = tl.load(scales + side[:, None]) if scaled else None
    tl.store(
        out + square, tl.dot_scaled(tl.load(a + square), None, wide, codes, scale, element, fast_math=fast)
    )


def compiled_ir(element: str, wide: str, scaled: bool, fast: bool) -> str:
    constants = {"wide": wide, "element": element, "scaled": scaled, "fast": fast}
    signature = {"a": f"*{wide}", "b": "*u8", "scales": "*u8", "out": "*fp32"}
    signature |= dict.fromkeys(constants, "constexpr")
    kernel = triton.compile(ASTSource(dot, signature, constants), target=GPUTarget("hip", "gfx942", 64))
    return str(kernel.asm["llir"])


def host_ir(ir: str) -> str:
    """A function widen(code, scale byte) that gives the first element of the first MFMA's quantized operand."""
    ir = re.sub(r", !\w+ !\d+| #\d+", "", ir)
    ir = re.sub(r"%(\d+)", r"%v\1", ir)  # Numbered values may have no gaps.
    ir = ir.replace("half +qnan", "half 0xH7E00")  # These two spellings are newer than some clangs.
    ir = re.sub(r"f0x([0-9A-F]{8})\b", lambda m: f"bitcast (i32 {int(m[1], 16)} to float)", ir)
    ir = ir.replace("@llvm.amdgcn.perm", "@perm").replace("@llvm.amdgcn.cvt.pk.f32.fp8", "@cvt")
    definitions = dict(re.findall(rf"^\s*({VALUE}) = (.*)$", ir, re.MULTILINE))
    # Triton computes the transposed product, so b is the first operand.
    operand = re.search(rf"call .*@llvm.amdgcn.mfma[\w.]+\((<4 x \w+>) ({VALUE})", ir)
    assert operand, "the kernel has no MFMA"

    lines: dict[str, str] = {}

    def take(value: str) -> None:
        text = definitions[value]
        if value in lines:
            return
        if codes := re.match(
            r"load (<\d+ x i8>), ptr addrspace\(3\)", text
        ):  # The elements come through LDS,
            text = f"load {codes[1]}, ptr %codes, align 1"
        elif "buffer.load.i8" in text:  # and the scale straight from memory.
            text = "add i8 %scale, 0"
        else:
            assert "load" not in text, f"the operand depends on an unknown load: {text}"
            for source in re.findall(VALUE, text):
                take(source)
        lines[value] = f"  {value} = {text}"

    take(operand[2])
    return "\n".join(
        [
            PRELUDE,
            "define zeroext i16 @widen(ptr %codes, i8 zeroext %scale) {",
            *lines.values(),
            f"  %bits = bitcast {operand[1]} {operand[2]} to <4 x i16>",
            "  %result = extractelement <4 x i16> %bits, i64 0",
            "  ret i16 %result",
            "}",
        ]
    )


def widened(ir: str, code_count: int, scale_bytes: list[int], stem: Path) -> np.ndarray:
    sources = [stem.with_suffix(".ll"), stem.with_suffix(".c")]
    sources[0].write_text(host_ir(ir))
    sources[1].write_text(AMD_INSTRUCTIONS)
    library = stem.with_suffix(".so")
    clang = os.environ.get("CLANG", "clang")
    subprocess.run([clang, "-w", "-shared", "-fPIC", *sources, "-lm", "-o", library], check=True)
    widen = ctypes.CDLL(str(library)).widen
    widen.restype = ctypes.c_uint16
    rows = [[widen(bytes([code] * 16), scale) for code in range(code_count)] for scale in scale_bytes]
    return np.array(rows, np.uint16)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--all", action="store_true")
    arguments = parser.parse_args()
    scale_bytes = list(range(256)) if arguments.all else SCALE_BYTES
    tensors = {"scale_bytes": np.array(scale_bytes, np.uint8)}
    variants = {"": (True, False), "_fast_math": (True, True), "_unscaled": (False, False)}
    with tempfile.TemporaryDirectory() as folder:
        for element, code_count in {"e4m3": 256, "e5m2": 256, "e2m1": 16}.items():
            for wide, wide_name in {"bf16": "bf16", "fp16": "f16"}.items():
                for suffix, (scaled, fast) in variants.items():
                    name = f"{element}_to_{wide_name}{suffix}"
                    ir = compiled_ir(element, wide, scaled, fast)
                    tensors[name] = widened(
                        ir, code_count, scale_bytes if scaled else [127], Path(folder, name)
                    )
    save_file(tensors, arguments.file, metadata={"triton": triton.__version__})


if __name__ == "__main__":
    main()
