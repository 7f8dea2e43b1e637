"""An MXFP8 linear in Triton, tested on DeepSeek-V4.1's real shapes. Run it with pytest on a GPU."""

import pytest
import torch
import triton
import triton.language as tl

import mxref


@triton.jit
def gemm(x, x_scale, w, w_scale, out, M, N, K):  # noqa: ANN001, ANN201
    m = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    n = tl.program_id(1) * 64 + tl.arange(0, 64)[:, None]
    blocks = K // 32
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 128):
        k = start + tl.arange(0, 128)[None, :]
        block = start // 32 + tl.arange(0, 4)[None, :]
        a = tl.load(x + m * K + k, (m < M) & (k < K), 0.0)
        b = tl.load(w + n * K + k, (n < N) & (k < K), 0.0)
        a_scale = tl.load(x_scale + m * blocks + block, (m < M) & (block < blocks), 127)
        b_scale = tl.load(
            w_scale + n // 32 * blocks + block, (n < N) & (block < blocks), 127
        )  # Tiles of 32x32.
        acc = tl.dot_scaled(a, a_scale, "e4m3", b.T, b_scale, "e4m3", acc)
    tl.store(out + m * N + n.T, acc, (m < M) & (n.T < N))


def linear(
    x: torch.Tensor, x_scale: torch.Tensor, w: torch.Tensor, w_scale: torch.Tensor, out: torch.Tensor
) -> None:
    (m, k), n = x.shape, len(w)
    gemm[triton.cdiv(m, 64), triton.cdiv(n, 64)](x, x_scale, w, w_scale, out, m, n, k)


CASES = mxref.cases("deepseek-v4.1-flash", tp=4, m=[1, 33], k_alignment=32, out_dtype="f32")


# The routed experts are fp4, and wo_a is batched: other kernels serve those.
@pytest.mark.parametrize(
    "case", [case for case in CASES if not case.role.startswith(("experts", "attn.wo_a"))]
)
def test_linear(case: mxref.Case) -> None:
    mxref.check(linear, case)
