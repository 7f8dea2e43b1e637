"""Wrong and right kernels in NumPy, to measure how well `mxref diff` tells them apart.

A kernel takes a random generator and gives a product with the output that it computed, in f64.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from mx_numpy import BF16, Product, draw_product, kinds, pack, powers, report, run, unpack
from safetensors.numpy import load_file

FP8 = ("e4m3", "e4m3")
MX = ((1, 32), (1, 32))
BLOCK_128 = ((1, 128), (128, 128))


def misread(rng, p, wrong, side=None):
    """The output when a, b or both have the values `wrong(operand)`."""
    side = side or rng.choice(["a", "b", "ab"], p=[0.4, 0.45, 0.15])
    a, b = (wrong(x) if name in side else x.values() for name, x in (("a", p.a), ("b", p.b)))
    return p, a @ b.T


def with_scales(rng, p, move):
    return misread(rng, p, lambda x: x.values(scales=move(x.scales)))


def plant(rng, array, values, count=3):
    array.flat[rng.integers(0, array.size, count)] = rng.choice(values, count)


def fetch(buffer, index, fill=0):
    return np.append(buffer.ravel(), np.array(fill, buffer.dtype))[np.minimum(index, buffer.size)]


def swizzled(matrix, layout, fill=0):
    """The flat buffer of a padded, tiled layout."""
    rows, cols = {"32x8": (32, 8), "128x4": (128, 4), "8x4": (8, 4)}[layout]
    x = np.pad(matrix, ((0, -len(matrix) % rows), (0, -matrix.shape[1] % cols)), constant_values=fill)
    r, c = len(x) // rows, x.shape[1] // cols
    if layout == "32x8":
        return x.reshape(r, 2, 16, c, 2, 4).transpose(0, 3, 5, 2, 4, 1).ravel()
    if layout == "128x4":
        return x.reshape(r, 4, 32, c, 4).transpose(0, 3, 2, 1, 4).ravel()
    return x.reshape(r, 8, c, 4).transpose(0, 2, 1, 3).ravel()


def scale_transposed(rng):
    ways = [lambda s: s.reshape(s.shape[::-1]).T, lambda s: s.T.reshape(s.shape)]
    return with_scales(rng, draw_product(rng), ways[rng.integers(2)])


def scale_swizzle(rng):
    layout, fill, forward = rng.choice(["32x8", "128x4", "8x4"]), rng.choice([0, 127]), rng.integers(2)

    def move(s):
        if forward:
            return swizzled(s, layout)[: s.size].reshape(s.shape)
        homes = swizzled(np.arange(s.size).reshape(s.shape), layout, -1)
        return fetch(s, np.argsort(homes)[-s.size :].reshape(s.shape), fill)

    return with_scales(rng, draw_product(rng), move)


def scale_shuffle(rng):
    """A permutation that no list could hold. To solve for it, a row needs more outputs than blocks."""
    p = draw_product(rng, m=48, n=64, k=rng.choice([128, 288, 576]), tiles=MX)
    ways = [
        lambda s: rng.permuted(s, axis=1),
        lambda s: rng.permutation(s.ravel()).reshape(s.shape),
        rng.permutation,
    ]
    move = ways[rng.integers(3)]
    return misread(rng, p, lambda x: x.values(scales=move(x.scales)), rng.choice(["a", "b"]))


def scale_block_order(rng):
    """One order of the blocks for all rows, which shows even at M = 1."""
    p = draw_product(rng, m=rng.choice([1, 4]), n=512, k=rng.choice([128, 288]), tiles=MX)
    order = rng.permutation(p.b.scales.shape[1])
    return misread(rng, p, lambda x: x.values(scales=x.scales[:, order]), "b")


def scale_stride(rng):
    p = draw_product(rng, k=rng.choice([96, 288, 384, 576]), tiles=MX)
    rows, cols = p.b.scales.shape
    if rng.integers(2):
        stride = cols + rng.choice([-2, -1, 1, 2])
        return with_scales(
            rng, p, lambda s: fetch(s, np.arange(len(s))[:, None] * stride + np.arange(cols), 127)
        )
    padded = np.pad(p.b.scales, ((0, 0), (0, -cols % 8)), constant_values=rng.choice([0, 120, 127]))
    p.tensors["b_scale"] = padded
    p.metadata = {"b_scale_shape": f"{rows}x{cols}", "b_scale_strides": f"{padded.shape[1]},1"}
    return misread(rng, p, lambda x: x.values(scales=padded.ravel()[: rows * cols].reshape(rows, cols)), "b")


def scale_block(rng):
    if rng.integers(3) == 0:  # A 128-wide scale is stepped every 32.
        p = draw_product(rng, FP8, m=rng.choice([8, 33]), k=rng.choice([256, 384]), tiles=((1, 128), (1, 32)))
        index = np.arange(len(p.a.scales))[:, None] * p.a.scales.shape[1] + np.arange(
            p.a.codes.shape[1] // 32
        )
        return misread(rng, p, lambda x: x.values(scales=fetch(x.scales, index, 127), tile=(1, 32)), "a")
    blocks = rng.choice([2, 4])
    return with_scales(rng, draw_product(rng), lambda s: s[:, np.arange(s.shape[1]) // blocks])


def scale_as_number(rng):
    return misread(rng, draw_product(rng), lambda x: x.elements() * x.spread(x.scales.astype(float)))


def scale_decode(rng):
    p = draw_product(rng, FP8, style="varied", tiles=MX)
    block = rng.integers(p.a.scales.shape[1])
    p.a.scales[::2, block] = 0
    p.b.scales[:, block] = rng.integers(232, 240)
    if rng.integers(2):
        p.b.scales[rng.integers(len(p.b.scales)), block - 1] = 255
    top = rng.choice([np.nan, np.inf])
    table = np.concatenate([[0], 2.0 ** np.arange(-126, 128), [top]])
    return misread(rng, p, lambda x: x.elements() * x.spread(table[x.scales]), "ab")


def scale_bias(rng):
    p = draw_product(rng)
    return p, p.right() * 2.0 ** rng.choice([-8, -3, -1, 1, 4, 7])


def scale_rounded(rng):
    p = draw_product(rng, FP8, k=rng.choice([256, 384]), tiles=BLOCK_128, f32_scales=True)
    return with_scales(rng, p, lambda s: 2.0 ** np.ceil(np.log2(s)))


def fnuz(rng):
    fmt = rng.choice(["e4m3", "e5m2", "e4m3fnuz"])
    p = draw_product(rng, (fmt, fmt))
    if rng.integers(4) == 0:
        return p, p.right() * rng.choice([2, 4])
    return misread(rng, p, lambda x: x.values(fmt=fmt[:4] if "fnuz" in fmt else fmt + "fnuz"))


def special_code(rng):
    p = draw_product(rng, FP8)
    way = rng.integers(3)
    if way == 0:
        plant(rng, p.b.codes, [0x7F, 0xFF])
        signed = np.where(p.b.codes < 128, 480.0, -480.0) * p.b.spread(powers(p.b.scales))
        return misread(rng, p, lambda x: np.where(np.isnan(x.values()), signed, x.values()), "b")
    if way == 1:
        plant(rng, p.b.scales, [134])
        return with_scales(rng, p, lambda s: np.where(s == 134, np.uint8(255), s))
    plant(rng, p.b.codes, [0x80])
    return misread(rng, p, lambda x: np.where(x.codes == 0x80, np.nan, x.values()))


def subnormal_flush(rng):
    p = draw_product(rng, FP8)
    p.b.codes[::3] &= 0x87
    return misread(rng, p, lambda x: np.where(x.codes & 0x78, x.values(), 0), rng.choice(["b", "ab"]))


def nibble_order(rng):
    p = draw_product(rng, (rng.choice(["e4m3", "e2m1"]), "e2m1"))
    swapped = unpack(pack(p.b.codes) >> 4 | pack(p.b.codes) << 4)
    halves = p.b.codes.reshape(-1, 16, 2).transpose(0, 2, 1).reshape(p.b.codes.shape)
    return misread(rng, p, lambda x: x.values(codes=halves if rng.integers(4) == 0 else swapped), "b")


def payload_layout(rng):
    p = draw_product(rng, n=rng.choice([32, 64, 128]), k=rng.choice([128, 256, 576]))
    w, way = p.b.stored(), rng.integers(3)
    n, cols = w.shape
    if way == 2:
        return p, p.right().reshape(-1, 2, n // 2).transpose(0, 2, 1).reshape(-1, n)
    moved = (w.reshape(n // 16, 16, cols // 32, 2, 16).transpose(0, 2, 3, 1, 4) if way else w.T).reshape(
        n, cols
    )
    return misread(rng, p, lambda x: x.values(codes=unpack(moved) if x.fmt == "e2m1" else moved), "b")


def k_weights(rng, k):
    weights, blocks, way = np.ones(k), k // 32, rng.integers(4)
    first = rng.integers(blocks)
    if way == 0:
        weights[k // 128 * 128 if k % 128 and k > 128 else k - 32 :] = 0
    elif way == 1:
        weights[32 * first : 32 * rng.integers(first + 1, min(first + 4, blocks - 1 + (first > 0)) + 1)] = (
            rng.choice([0, 2])
        )
    elif way == 2:
        weights[k - rng.integers(1, 32) :] = 0
    else:
        weights[np.arange(k) // 32 % 3 == 1] = 0
    return weights


def k_range(rng):
    p = draw_product(rng, n=rng.choice([64, 100, 160]))
    weights = k_weights(rng, p.a.codes.shape[1])
    return misread(rng, p, lambda x: x.values() * weights, "a")


def padding_read(rng):
    k = rng.choice([96, 288, 576])
    end = -(-k // 128) * 128
    wide = draw_product(rng, k=end, tiles=MX)
    p = Product(*(type(x)(x.fmt, x.codes[:, :k], x.scales[:, : k // 32]) for x in (wide.a, wide.b)))
    masked = rng.integers(2)
    if masked:
        plant(rng, wide.b.scales[:, k // 32 :], [255])
    for name, x, whole in (("a", p.a, wide.a), ("b", p.b, wide.b)):
        for tensor, part, buffer in (
            (name, x.stored(), whole.stored()),
            (f"{name}_scale", x.scales, whole.scales),
        ):
            p.tensors[tensor] = buffer
            p.metadata |= {
                f"{tensor}_shape": "{}x{}".format(*part.shape),
                f"{tensor}_strides": f"{buffer.shape[1]},1",
            }
    return p, misread(
        rng, wide, lambda x: x.values(codes=x.codes * (np.arange(end) < (k if masked else end))), "ab"
    )[1]


def shard_cuts_block(rng):
    k, ranks = [(96, 2), (288, 2), (576, 4), (576, 8), (1152, 8)][rng.integers(5)]
    width = k // ranks
    block = np.concatenate([rank * width // 32 + np.arange(width) // 32 for rank in range(ranks)])
    return misread(
        rng, draw_product(rng, k=k), lambda x: x.values(scales=x.scales[:, block], tile=(x.tile[0], 1))
    )


def narrow_accumulation(rng):
    p = draw_product(rng, k=rng.choice([256, 512, 1024]))
    a, b, count = p.a.values(), p.b.values(), rng.choice([2, 4, 8])
    parts = np.stack([x @ y.T for x, y in zip(np.hsplit(a, count), np.hsplit(b, count), strict=True)]).astype(
        np.float32
    )
    total = np.zeros(parts.shape[1:], BF16)
    for part in rng.permuted(parts, axis=0) if rng.integers(2) else parts:
        total = total + part.astype(BF16)
    return p, total.astype(float)


def unwritten_output(rng):
    p = draw_product(rng)
    out, way = p.right(), rng.integers(3)
    m, n = out.shape
    region = [
        np.s_[m - 1 - m // 4 :],
        np.s_[:, n - rng.integers(4, 17) :],
        np.s_[m // 2 : m // 2 + 16, 8:24],
    ][way]
    out[region] = rng.choice([0, np.nan, -777])
    return p, out


def stale_input(rng):
    p = draw_product(rng)
    p.tensors["previous_b_scale"] = old = p.b.scales + rng.integers(0, 2, p.b.scales.shape, dtype=np.uint8)
    return misread(rng, p, lambda x: x.values(scales=old), "b")


def two_faults(rng):
    p = draw_product(rng, ("e4m3", "e2m1"), m=rng.choice([8, 33]), k=rng.choice([288, 576]), tiles=MX)
    a = p.a.values(scales=p.a.scales.reshape(p.a.scales.shape[::-1]).T)
    if rng.integers(2):
        return p, a[:, :-64] @ p.b.values()[:, :-64].T
    return p, a @ p.b.values(codes=p.b.codes.reshape(-1, 2)[:, ::-1].reshape(p.b.codes.shape)).T


NAMED_FOR_THEIR_KIND = [
    scale_transposed, scale_stride, scale_block, scale_as_number, scale_decode, scale_bias, scale_rounded,
    fnuz, special_code, subnormal_flush, nibble_order, payload_layout, k_range, padding_read,
    shard_cuts_block, narrow_accumulation, unwritten_output, stale_input,
]  # fmt: skip
# Each kernel with the kind that must be named.
KNOWN = [(kernel, kernel.__name__.replace("_", "-")) for kernel in NAMED_FOR_THEIR_KIND]
KNOWN += [(kernel, "scale-layout") for kernel in (scale_swizzle, scale_shuffle, scale_block_order)]
KNOWN += [(two_faults, "scale-transposed")]


def unknown_fault(rng, way):
    p = draw_product(rng)
    y, a, b = p.right(), p.a.values(), p.b.values()
    rms = np.sqrt(np.mean(y * y))
    few = rng.random(y.shape) < rng.choice([0.002, 0.05])
    ways = [
        lambda: y + rms * rng.choice([0.02, 0.3]) * rng.standard_normal(y.shape),
        lambda: y * (1 + rng.choice([0.01, 0.1]) * rng.standard_normal(y.shape)),
        lambda: y + few * rms * rng.uniform(0.5, 3, y.shape),
        lambda: np.where(few, -y, y),
        lambda: y * rng.choice([-1, 0.9, 1.1, 3]),
        lambda: y + rms * 0.2,
        lambda: np.maximum(y, 0),
        lambda: np.clip(y, -rms, rms),
        lambda: y[:, rng.permutation(y.shape[1])],
        lambda: np.abs(a) @ b.T,
        lambda: a[:, rng.permutation(a.shape[1])] @ b.T,
        lambda: a @ p.b.values(codes=p.b.codes & 0xFE).T,
        lambda: a @ p.b.values(scales=p.b.scales + rng.integers(0, 3, p.b.scales.shape, dtype=np.uint8)).T,
        lambda: y * rng.uniform(0.5, 1.5, (len(y), 1)),
        lambda: a * (rng.random(a.shape) < 0.8) @ b.T,
        lambda: draw_product(rng, m=y.shape[0], n=y.shape[1]).right(),
    ]
    return p, ways[way % len(ways)]()


def shows(product, out, dtype):
    """Whether the fault does more to some output than rounding could."""
    right, out = product.right(), out.astype(dtype).astype(float)
    magnitude = np.abs(product.a.values()) @ np.abs(product.b.values()).T
    room = 2.0**-10 * magnitude + (2.0**-8 * np.abs(right) if dtype == BF16 else 0)
    return np.any((np.isnan(right) != np.isnan(out)) | (np.abs(out - right) > room))


def judge_fault(folder, kernel, seed):
    """The report on the first product of this seed in which the fault shows."""
    rng = np.random.default_rng(seed)
    dtype = [np.float32, BF16][rng.integers(2)]
    with np.errstate(all="ignore"):
        while True:
            product, out = kernel(rng)
            if shows(product, out, dtype):
                return report("diff", product.save(folder / f"{seed}.safetensors", out.astype(dtype)))


def shuffled(rng, p):
    """The same product with its scale tiles, and the k within each, in another order."""
    width = p.a.tile[1]
    tiles = rng.permutation(p.a.scales.shape[1])
    order = (
        tiles[:, None] * width + rng.permuted(np.tile(np.arange(width), (len(tiles), 1)), axis=1)
    ).ravel()
    return Product(
        *(type(x)(x.fmt, x.codes[:, order], x.scales[:, tiles], x.tile) for x in (p.a, p.b)), p.tensors
    )


def judge_right(folder, seed):
    """The report on a right kernel's output. The hardware's arithmetic comes from `mxref dot`."""
    rng = np.random.default_rng(seed)
    style = rng.choice(["varied", "gaussian", "codes", "outliers", "positive"])
    if software := seed % 10 == 9:
        p = draw_product(
            rng, FP8, k=rng.choice([128, 384, 1024]), style=style, tiles=BLOCK_128, f32_scales=True
        )
    else:
        p = draw_product(rng, k=rng.choice([32, 64, 288, 576, 2304, 7168]), style=style)
    (m, k), n = p.a.codes.shape, len(p.b.codes)
    if not software and rng.integers(5) == 0:  # Scales at both ends of their range, with moderate products.
        p.a.scales[:, 0], p.b.scales[:, 0] = rng.integers(0, 9), rng.integers(228, 250)
    if rng.integers(8) == 0:
        plant(rng, p.b.codes, [1 if p.b.fmt != "e4m3" else 0x7F])
    if rng.integers(4) == 0:
        p.tensors |= {
            "acc": rng.normal(0, 30, (m, n)).astype(np.float32),
            "bias": rng.normal(0, 9, n).astype(np.float32),
        }
    dtype, path = [np.float32, BF16][rng.integers(2)], folder / f"{seed}.safetensors"
    other = shuffled(rng, p)
    if seed % 3 == 0:
        with np.errstate(all="ignore"):
            a, b = other.a.values().astype(np.float32), other.b.values().astype(np.float32)
            cuts = np.sort(rng.integers(0, k, rng.choice([0, 1, 7])))
            out = sum(x @ y.T for x, y in zip(np.hsplit(a, cuts), np.hsplit(b, cuts), strict=True))
    else:
        target = rng.choice(
            ["gfx950", "gfx950", "gfx950-bf16", "gfx942-bf16-v1", "sm90-bf16"] + ["sm90-fp8"] * 3 * software
        )
        order = rng.choice(["chain", "tile=128", f"split={128 * rng.integers(1, 6)}", "panels=2x128"])
        other = p if target == "sm90-fp8" else other
        other = Product(other.a, other.b)
        done = run(
            "dot", other.save(path.with_suffix(".inputs")), "-o", path, "--target", target, "--order", order
        )
        assert done.returncode == 0, done.stderr
        out = load_file(path)["out"]
    with np.errstate(all="ignore"):
        out = (out + p.tensors.get("acc", 0) + p.tensors.get("bias", 0)).astype(dtype)
    return report("diff", p.save(path, out))


def in_parallel(work, count):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(work, range(count)))


def survey_known(folder, count, first_seed=0):
    """(seed, injected kind, verdict, named kinds) for `count` faults of the catalogue."""

    def one(i):
        kernel, kind = KNOWN[i % len(KNOWN)]
        result = judge_fault(folder, kernel, first_seed + i)
        return first_seed + i, kind, result["verdict"], kinds(result)

    return in_parallel(one, count)


def survey_unknown(folder, count, first_seed=0):
    return in_parallel(lambda i: judge_fault(folder, partial(unknown_fault, way=i), first_seed + i), count)


def survey_right(folder, count, first_seed=0):
    return in_parallel(lambda i: judge_right(folder, first_seed + i), count)
