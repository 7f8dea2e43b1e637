"""diff-quantize on seeded NumPy quantizers, right ones and ones that store their scales wrongly."""

import os
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
import pytest
from mx_numpy import BF16, TYPES, encode, kinds, pack, report, run
from safetensors.numpy import save_file

F32 = np.float32
SEEDS = range(int(os.environ.get("MXREF_TEST_EFFORT", "1")) * 3)
each_seed = pytest.mark.parametrize("seed", SEEDS)
each_scale_type = pytest.mark.parametrize("e8m0", [True, False], ids=["e8m0", "f32"])


@dataclass
class Job:
    """An input, and the parts of a right quantizer for it."""

    x: np.ndarray
    fmt: str
    tile: tuple
    e8m0: bool
    folder: object

    @property
    def largest(self):
        return F32(ml_dtypes.finfo(TYPES[self.fmt]).max)

    def maxima(self, values=None):
        values = np.abs(self.x.astype(F32)) if values is None else values.astype(F32)
        (rows, k), (height, width) = values.shape, self.tile
        padded = np.pad(values, ((0, -rows % height), (0, -k % width)), mode="edge")
        return padded.reshape(-1, height, padded.shape[1] // width, width).max((1, 3))

    def scales(self, amax=None, limit=None):
        scales = (self.maxima() if amax is None else amax) / F32(limit or self.largest)
        return (2 ** np.ceil(np.log2(scales.astype(float)))).astype(F32) if self.e8m0 else scales

    def spread(self, scales):
        return scales.repeat(self.tile[0], 0).repeat(self.tile[1], 1)[: len(self.x), : self.x.shape[1]]

    def codes(self, scales):
        return encode(self.x.astype(F32) / self.spread(scales), self.fmt)

    def judge(self, codes, scales, *options):
        if self.e8m0:
            scales = (np.ascontiguousarray(scales, F32).view(np.uint32) >> 23).astype(np.uint8)
        tensors = {"x": pack(codes) if self.fmt == "e2m1" else codes, "x_scale": scales}
        metadata = {"x_format": self.fmt, "x_block": "{}x{}".format(*self.tile)}
        paths = self.folder / "in.safetensors", self.folder / "q.safetensors"
        save_file({"x": self.x}, paths[0])
        save_file({name: np.ascontiguousarray(t) for name, t in tensors.items()}, paths[1], metadata)
        return report("diff-quantize", *paths, *options)

    def judge_stored(self, store, *options):
        """The report on right codes whose scales went through `store`."""
        scales = self.scales()
        return self.judge(self.codes(scales), store(scales.copy()), *options)


def draw(rng, folder, e8m0, grid=None, fmt=None, dtype=None):
    """Half of the inputs are plain normal, whose e8m0 scales take only three or four values."""
    rows, cols = grid or (rng.choice([33, 48, 64, 100]), rng.choice([9, 12, 16, 18]))
    tile = (1, 32) if e8m0 else [(1, 128), (1, 64), (1, 32)][rng.integers(3)]
    k = cols * tile[1] - rng.choice([0, 0, 10])
    x = rng.standard_normal((rows, k)) * 2.0 ** rng.integers(-4, 5)
    if rng.random() < 0.5:
        x *= 2 ** rng.uniform(-3, 3, (rows, cols)).repeat(tile[1], 1)[:, :k]
    fmt = fmt or rng.choice(["e4m3", "e4m3", "e5m2", "e4m3fnuz"] + ["e2m1", "e2m3"] * e8m0)
    return Job(x.astype(dtype or [BF16, np.float16, F32][rng.integers(3)]), str(fmt), tile, e8m0, folder)


def assert_named(result, kind, words=""):
    assert (kinds(result), result["unexplained"]) == ([kind], False)
    assert words in result["faults"][0]["detail"]


def scattered(scales, places, fill):
    """A buffer of the scales' size, to which each was written at its place."""
    buffer = np.full(scales.size, fill, F32)
    inside = (places >= 0) & (places < scales.size)
    buffer[places[inside]] = scales[inside]
    return buffer.reshape(scales.shape)


def in_blocks(scales, shape, order):
    """The first part of a padded swizzle, with the rows and the columns split into `shape`."""
    height, width = np.prod(shape[0]), np.prod(shape[1])
    padded = np.pad(scales, ((0, -len(scales) % height), (0, -scales.shape[1] % width)))
    split = padded.reshape(-1, *shape[0], padded.shape[1] // width, *shape[1])
    return split.transpose(order).ravel()[: scales.size].reshape(scales.shape)


def strided(scales, row_step, col_step, first=0):
    rows, cols = np.indices(scales.shape)
    return scattered(scales, first + rows * row_step + cols * col_step, 0)


def columns(scales):
    return np.arange(scales.shape[1])


# name: what is stored, the kind, some of the words
MISPLACED = {
    "transposed": (lambda s: s.T.reshape(s.shape), "scale-transposed", "--scale-layout column-major"),
    "padded columns": (lambda s: strided(s, 1, len(s) + 3), "scale-transposed", "apart"),
    "long stride": (lambda s: strided(s, s.shape[1] + 2, 1), "scale-stride", "apart"),
    "short stride": (lambda s: strided(s, s.shape[1] - 1, 1), "scale-stride", "apart"),
    "first row": (lambda s: s[[0] * len(s)], "scale-stride", "every row holds the scales of row 0"),
    "late": (lambda s: strided(s, s.shape[1], 1, 3), "scale-layout", "3 places too late"),
    "rolled": (lambda s: np.roll(s, -2, 0), "scale-layout", "2 rows too early"),
    "reversed": (lambda s: s[:, ::-1], "scale-layout", "reverse"),
    "restart": (lambda s: s[:, columns(s) % 4], "scale-block", "restart every 4 columns"),
    "halved": (lambda s: s[:, columns(s) // 2], "scale-block", "column i / 2"),
    "128x4": (lambda s: in_blocks(s, ((4, 32), (4,)), (0, 3, 2, 1, 4)), "scale-layout", "nvidia-128x4"),
    "32x8": (lambda s: in_blocks(s, ((2, 16), (2, 4)), (0, 3, 5, 2, 4, 1)), "scale-layout", "gfx950-32x8"),
    "8x4": (lambda s: in_blocks(s, ((8,), (4,)), (0, 2, 1, 3)), "scale-layout", "blocks of 8x4"),
}  # fmt: skip


@each_seed
@each_scale_type
@pytest.mark.parametrize("case", MISPLACED)
def test_misplaced_scales(tmp_path, seed, e8m0, case):
    store, kind, words = MISPLACED[case]
    job = draw(np.random.default_rng([seed, len(case)]), tmp_path, e8m0)
    job.x[0, :32] *= 4  # Or else the first row might be one value, and its copies look unwritten.
    assert_named(job.judge_stored(store), kind, words)


@each_seed
@each_scale_type
def test_random_index_maps(tmp_path, seed, e8m0):
    rng = np.random.default_rng(seed)
    job = draw(rng, tmp_path, e8m0, (64, 32), "e4m3")
    inner = rng.permutation([1, 2, 3, 5, 6])
    swizzled = job.judge_stored(lambda s: in_blocks(s, ((2, 2, 4), (2, 2)), (0, 4, *inner)))
    # Where nearly all scales are equal, only the kind is certain.
    assert_named(swizzled, "scale-layout", "" if e8m0 else "row-major blocks of")
    assert_named(job.judge_stored(lambda s: s[rng.permutation(64)]), "scale-layout", "rows")
    assert_named(job.judge_stored(lambda s: s[:, rng.integers(0, 32, 32)]), "scale-layout", "columns")
    job.x = (job.x.astype(F32) * job.spread(2.0 ** rng.integers(-6, 1, (64, 32)))).astype(F32)
    shuffled = job.judge_stored(lambda s: rng.permutation(s.ravel()).reshape(s.shape))
    assert_named(shuffled, "scale-layout", "each other's places")


@each_scale_type
def test_scales_that_are_misplaced_before_the_codes_are_made(tmp_path, e8m0):
    job = draw(np.random.default_rng(0), tmp_path, e8m0)
    scales = np.roll(job.scales(), 1, 1)
    assert_named(job.judge(job.codes(scales), scales), "scale-layout", "1 column too late")


@each_seed
@each_scale_type
def test_unwritten_regions(tmp_path, seed, e8m0):
    rng = np.random.default_rng(seed)
    job = draw(rng, tmp_path, e8m0)
    scales = job.scales()
    codes = job.codes(scales)
    row, col = len(scales) - rng.integers(2, 9), scales.shape[1] - rng.integers(2, 4)
    rows = f"rows {row} to {len(scales) - 1}"

    def filled(array, region, value):
        array = array.copy()
        array[region] = value
        return array

    for region, words in [
        (np.s_[row:], f"scales in {rows} hold"),
        (np.s_[:, col:], f"scales in columns {col} to"),
        (np.s_[1::2], "scales in rows 1, 3, 5"),
        (np.s_[:], "all scales hold"),
    ]:
        lost = filled(scales, region, rng.choice([0, np.nan]))
        assert_named(job.judge(codes, lost), "unwritten-output", words)
    lost = filled(filled(scales, np.s_[row:], 0), np.s_[:, col:], 0)
    assert_named(job.judge(codes, lost), "unwritten-output", f"{rows} and in columns {col}")
    assert_named(job.judge(filled(codes, np.s_[row:], 0), scales), "unwritten-output", f"codes in {rows}")

    both = job.judge(filled(codes, np.s_[row:], 0), filled(scales, np.s_[row:], 0))
    assert kinds(both) == ["unwritten-output"] * 2
    old = draw(rng, tmp_path, e8m0, scales.shape, job.fmt)
    old.x, old.tile = rng.standard_normal(job.x.shape).astype(F32), job.tile
    both = job.judge(
        filled(codes, np.s_[row:], old.codes(old.scales())[row:]),
        filled(scales, np.s_[row:], old.scales()[row:]),
    )
    assert kinds(both) == ["unwritten-output"] * 2
    assert rows in both["faults"][1]["detail"]


@each_seed
@each_scale_type
def test_offset_scales(tmp_path, seed, e8m0):
    rng = np.random.default_rng(seed)
    job = draw(rng, tmp_path, e8m0)
    binades = rng.choice([-8, -2, -1, 1, 3])
    assert_named(job.judge_stored(lambda s: s * F32(2.0**binades)), "scale-bias", f"2^{binades} times")
    assert_named(job.judge_stored(lambda s: 1 / s), "scale-bias", "reciprocals")
    late_rows = np.where(np.arange(len(job.x)) >= 16, F32(2), F32(1))[:, None]
    assert_named(job.judge_stored(lambda s: s * late_rows), "scale-bias", "in rows 16 to")
    assert_named(job.judge(job.codes(job.scales() * 2), job.scales()), "scale-bias", "2^-1 times")
    if not e8m0:
        assert_named(job.judge_stored(lambda s: s * F32(1.03)), "scale-bias", "1.03 times")


@each_seed
@each_scale_type
def test_other_limits_and_maxima(tmp_path, seed, e8m0):
    job = draw(np.random.default_rng(seed), tmp_path, e8m0, (64, 16), "e4m3")

    def judge(scales):
        return job.judge(job.codes(scales), scales)

    for limit in (224, 240, 127):
        assert_named(judge(job.scales(limit=limit)), "scale-rule", "amax / " + ("" if e8m0 else f"{limit},"))
    assert_named(judge(job.scales(np.maximum(job.maxima(job.x), F32(1e-10)))), "scale-rule", "max(x)")
    pairs = job.maxima().reshape(64, 8, 2).max(-1).repeat(2, 1)
    assert_named(judge(job.scales(pairs)), "scale-block", f"over 1x{2 * job.tile[1]} elements")
    first = np.where(np.arange(job.x.shape[1]) % job.tile[1] < 16, np.abs(job.x.astype(F32)), 0)
    assert_named(judge(job.scales(job.maxima(first))), "scale-block", "only the first 16")


@each_seed
@each_scale_type
def test_noise_stays_unexplained(tmp_path, seed, e8m0):
    rng = np.random.default_rng(seed)
    job = draw(rng, tmp_path, e8m0)
    scales = job.scales()
    codes = job.codes(scales)
    unrelated = rng.choice(scales.ravel(), scales.shape)
    jittered = scales * F32(2) ** rng.choice([-1, 0, 1], scales.shape, p=[0.05, 0.9, 0.05]).astype(F32)
    flipped = codes ^ (rng.random(codes.shape) < 0.01).astype(np.uint8) * 2
    for made in [
        (codes, unrelated),
        (job.codes(unrelated), unrelated),
        (codes, jittered),
        (flipped, scales),
        (rng.permutation(codes.ravel()).reshape(codes.shape), unrelated),
    ]:
        result = job.judge(*made, "--allow", "unrounded-input")
        assert (result["faults"], result["allowed"], result["unexplained"]) == ([], [], True)


def ulps_off(values, rng):
    return (values.view(np.int32) + rng.integers(-2, 3, values.shape, np.int32)).view(F32)


@each_seed
@pytest.mark.parametrize("fmt", ["e4m3", "e4m3fnuz", "e5m2"])
def test_sound_ways_of_dividing(tmp_path, seed, fmt):
    rng = np.random.default_rng(seed)
    job = draw(rng, tmp_path, False, fmt=fmt, dtype=BF16)
    job.x[3] = 0
    job.x[5] *= BF16(2.0**-40)
    limit = F32(224) if fmt == "e4m3fnuz" and seed % 2 else job.largest
    amax = np.maximum(job.maxima(), F32(rng.choice([1e-12, 1e-10, 1e-4, 2.0**-9])))
    x, a = job.x.astype(F32), job.spread(amax)
    for scales, scaled in [
        (amax / limit, x * (limit / a)),
        (1 / (limit / amax), x * (limit / a)),
        (amax * (1 / limit), x / (a * (1 / limit))),
        (amax / limit, x * limit / a),
        (amax / limit, x / a * limit),
        (ulps_off(amax / limit, rng), x / (a / limit)),
        ((amax / limit).astype(BF16), job.x / (a / limit).astype(BF16)),
    ]:
        if scales.dtype == F32:
            scales[[3, 5]] = (amax / limit)[[3, 5]]
        assert job.judge(encode(scaled, fmt), scales)["verdict"] != "mismatch"


@each_seed
@each_scale_type
@pytest.mark.parametrize("dtype", [BF16, np.float16])
def test_unrounded_input(tmp_path, seed, e8m0, dtype):
    wide = draw(np.random.default_rng(seed), tmp_path, e8m0, fmt="e4m3", dtype=F32)
    job = replace(wide, x=wide.x.astype(dtype))
    scales = wide.scales()
    codes = wide.codes(scales)
    allow = ("--allow", "unrounded-input")
    assert_named(job.judge(codes, scales), "unrounded-input")
    passed = job.judge(codes, scales, *allow)
    assert (passed["verdict"], passed["faults"]) == ("within-bound", [])
    assert [fault["kind"] for fault in passed["allowed"]] == ["unrounded-input"]

    # The bound still catches one code that is two steps off, a gain of 0.5%, another limit and a tie rule.
    one_off = codes.copy()
    one_off[2, 7] ^= 2
    assert job.judge(one_off, scales, *allow)["unexplained"]
    assert job.judge(wide.codes(scales * F32(1.005)), scales, *allow)["verdict"] == "mismatch"
    halved = wide.scales(limit=224)
    assert kinds(job.judge(wide.codes(halved), halved, *allow)) == ["scale-rule"]
    if e8m0:
        away = job.codes(job.scales() * F32(1 - 2.0**-20))
        assert kinds(job.judge(away, job.scales(), *allow)) == ["tie-rule"]


def test_allow_passes_only_what_it_names(tmp_path):
    job = draw(np.random.default_rng(0), tmp_path, False, fmt="e4m3")
    store = MISPLACED["transposed"][0]
    assert job.judge_stored(store, "--allow", "scale-bias,scale-transposed")["verdict"] == "within-bound"
    assert_named(job.judge_stored(store, "--allow", "scale-bias"), "scale-transposed")
    strict = job.judge_stored(store, "--allow", "scale-transposed", "--rule", "deepgemm")
    assert_named(strict, "scale-rule", "not powers of two")
    assert job.judge_stored(lambda s: s, "--allow", "scale-bias")["allowed"] == []
    done = run("diff-quantize", tmp_path / "in.safetensors", tmp_path / "q.safetensors", "--allow", "tf32")
    assert done.returncode == 2
    assert "'tf32'" in done.stderr
    assert "unrounded-input" in done.stderr


@pytest.mark.parametrize(("e8m0", "fmt"), [(False, "e4m3"), (True, "e2m1"), (True, "e4m3fnuz")])
def test_only_notes_that_can_matter(tmp_path, e8m0, fmt):
    job = draw(np.random.default_rng(0), tmp_path, e8m0, fmt=fmt)
    job.x = np.abs(job.x)
    notes = str(job.judge_stored(lambda s: s)["traits"])
    assert ("byte 0" in notes, "fnuz" in notes) == (e8m0, "fnuz" in fmt)


def test_a_zero_point_of_zero_may_be_added(tmp_path):
    job = draw(np.random.default_rng(0), tmp_path, False, fmt="e4m3", dtype=F32)
    job.x[0, :2] = -0.0, -1e-20
    codes = encode(job.x / job.spread(job.scales()) + F32(0), "e4m3")
    assert list(codes[0, :2]) == [0, 0x80]
    assert job.judge(codes, job.scales())["verdict"] == "identical"


@each_scale_type
def test_tall_tiles_and_batches(tmp_path, e8m0):
    rng = np.random.default_rng(0)
    x = (
        rng.standard_normal((250, 300))
        * 2 ** rng.uniform(-9, 9, (8, 10)).repeat(32, 0).repeat(32, 1)[:250, :300]
    )
    job = Job(x.astype(F32), "e4m3", (32, 32), e8m0, tmp_path)
    assert_named(job.judge_stored(MISPLACED["transposed"][0]), "scale-transposed")

    job = draw(rng, tmp_path, e8m0, (48, 12), "e4m3")
    scales = job.scales()
    codes = job.codes(scales).reshape(3, 16, -1)
    job.x = job.x.reshape(3, 16, -1)
    each_turned = scales.reshape(3, 16, 12).transpose(0, 2, 1).reshape(3, 16, 12)
    assert_named(job.judge(codes, each_turned), "scale-transposed")


@each_scale_type
def test_libraries_may_differ_on_nans(tmp_path, e8m0):
    job = draw(np.random.default_rng(0), tmp_path, e8m0, fmt="e4m3", dtype=F32)
    job.x[1, 1] = 0
    scales = job.scales()
    job.x[1, 1] = np.nan
    codes = job.codes(scales)
    library = ("--rule", "vllm" if e8m0 else "vllm-f32")
    assert job.judge(codes, scales, *library)["verdict"] == "identical"
    scales[1, 0] = np.nan
    assert job.judge(codes, scales)["verdict"] == "identical"
    assert_named(job.judge(codes, scales, *library), "scale-rule")


@each_scale_type
def test_equal_codes_of_equal_elements_are_not_unwritten(tmp_path, e8m0):
    job = Job(np.ones((8, 128), F32), "e4m3", (1, 32), e8m0, tmp_path)
    noise = F32(2) ** np.random.default_rng(0).integers(-60, 60, (8, 4)).astype(F32)
    assert job.judge_stored(lambda _: noise)["faults"] == []
