"""torch tensors in and out, on the CPU and on a GPU if there is one. Skipped without torch."""

import subprocess
import sys

import pytest

import mxref

torch = pytest.importorskip("torch")
on_each_device = pytest.mark.parametrize("device", ["cpu", "cuda"][: 1 + torch.cuda.is_available()])


def same(x, y):
    return (
        x.dtype == y.dtype and x.device == y.device and torch.equal(x.view(torch.uint8), y.view(torch.uint8))
    )


@on_each_device
def test_results_are_of_the_same_kind_and_equal_torchs(device):
    torch.manual_seed(0)
    x = torch.randn(40, 256, dtype=torch.bfloat16, device=device, requires_grad=True)
    codes, scales = mxref.quantize(x)
    assert (codes.dtype, scales.dtype) == (torch.float8_e4m3fn, torch.float8_e8m0fnu)
    factors = scales.float().repeat_interleave(32, 1)
    assert same(codes, (x.detach() / factors).to(codes.dtype))
    w = mxref.dequantize(codes, scales.view(torch.uint8))
    assert same(w, (codes.float() * factors).bfloat16())
    assert same(mxref.dot(codes, scales, codes, scales, target="exact"), (w.double() @ w.double().T).float())
    assert mxref.dequantize(codes, scales, out_dtype=torch.float16).dtype == torch.float16


@on_each_device
def test_packed_fp4_and_strided_views(device):
    torch.manual_seed(1)
    codes, scales = mxref.quantize(torch.randn(64, 128, device=device), format="e2m1")
    assert (codes.dtype, codes.shape) == (torch.float4_e2m1fn_x2, (64, 64))
    whole = mxref.dequantize(codes, scales)
    turned = scales.view(torch.uint8).T.contiguous().T
    assert same(mxref.dequantize(codes[3::2, 32:], turned[3::2, 2:]), whole[3::2, 64:].contiguous())


@on_each_device
def test_a_dump_is_a_case_that_torch_reads(device, tmp_path):
    from safetensors.torch import load_file

    case = mxref.golden("8x64x128", b_format="e2m1").tensors(device)
    mxref.dump(tmp_path / "case.safetensors", **case)
    read = load_file(tmp_path / "case.safetensors", device)
    assert all(same(read[name], tensor) for name, tensor in case.items())
    assert all(
        same(read[name], tensor)
        for name, tensor in mxref.load(tmp_path / "case.safetensors", device=device).items()
    )


@on_each_device
def test_check_passes_a_torch_kernel_and_names_its_fault(device):
    def kernel(a, a_scale, b, b_scale, out, k=128):
        x, w = (
            c.double() * (s.double() - 127).exp2().repeat_interleave(32, 1)
            for c, s in ((a, a_scale), (b, b_scale))
        )
        out.copy_(x[:, :k] @ w[:, :k].T)

    assert mxref.check(kernel, mxref.golden("8x64x128"), device=device)["verdict"] == "identical"
    with pytest.raises(mxref.Mismatch, match="k-range"):
        mxref.check(kernel, mxref.golden("8x64x160"), device=device)


@pytest.mark.parametrize("imports", ["torch, mxref", "mxref, torch"])
def test_both_libraries_use_threads_whichever_comes_first(imports):
    script = f"""if True:
        import {imports}
        x = torch.ones(1024, 1024)
        for _ in range(3):
            assert torch.equal(mxref.dot(*mxref.quantize(x), *mxref.quantize(x)), x @ x)"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_a_view_with_the_negative_bit_has_its_sign():
    negated = torch.complex(torch.zeros(2, 32), torch.ones(2, 32)).conj().imag
    assert mxref.dequantize(*mxref.quantize(negated)).unique().tolist() == [-1]


def test_a_tensor_without_plain_memory_is_refused():
    for tensor in (torch.ones(2, 32).to_sparse(), torch.ones(2, 32, device="meta")):
        with pytest.raises(mxref.Error):
            mxref.quantize(tensor)
    with pytest.raises(mxref.Error):
        torch.vmap(mxref.quantize)(torch.ones(3, 2, 32))


@on_each_device
def test_column_major_views_and_transposes(device):
    torch.manual_seed(0)
    a, a_scale = mxref.quantize(torch.randn(6, 256, device=device) * torch.rand(6, 1, device=device))
    b, b_scale = mxref.quantize(torch.randn(64, 256, device=device))
    right = mxref.dot(a, a_scale, b, b_scale)
    strided = a_scale.view(torch.uint8).t().contiguous().t()
    layouts = {"a_scale_layout": "column-major", "b_layout": "column-major"}
    assert same(mxref.dot(a, strided, b.t(), b_scale, **layouts), right)
    with pytest.raises(mxref.Error, match='b_layout="column-major"'):
        mxref.dot(a, a_scale, b.t(), b_scale)
    with pytest.raises(mxref.Error, match="b has column-major strides"):
        mxref.dot(a[:, :64], a_scale[:, :2], b[:, :64].t(), b_scale[:, :2], b_layout="column-major")


@on_each_device
def test_check_takes_a_returned_tuple_of_either_library(device):
    def kernel(*operands, out=None):
        return mxref.dot(*operands).requires_grad_(), None

    case = mxref.golden("8x64x160")
    assert mxref.check(kernel, case, device=device)["verdict"] == "identical"
    assert mxref.check(lambda *_: case.tensors(device)["out"], case, device=None)["verdict"] == "identical"
