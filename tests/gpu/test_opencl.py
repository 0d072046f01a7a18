"""OpenCL as a full route: each kind of kernel on simulated and lesser devices, their limits, and the first-use test."""

import os
import subprocess

import backends
import jax
import jax.numpy as jnp
import numpy as np
import opencl_drivers
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from project import COMMAND
from random_loops import make_program

# Printed about any kernel that reads a parameter inside a branch. Parameters are uniform.
LLVMPIPE_NOTICE = "MESA: warning: Treating load_kernel_arg in control flow as uniform, results may be incorrect.\n"


def whole(*shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-5, 40, shape).astype(dtype)


def spread(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def search_in_loop(x):
    """A chain of selects that use each other twice, in which Clang must not follow every path."""
    return lax.fori_loop(0, 50, lambda _, x: x * 3 + x.argmax(1, keepdims=True).astype(x.dtype), x)


def multiply_bytes(a, b, mask):
    return jnp.where(mask, jnp.matmul(a, b, preferred_element_type=np.int32), 0).astype(np.int8)


def compare_widened(x):
    wide = x.astype(np.int64)
    taken = jnp.take(x, wide * 10, mode="clip"), jnp.take(x, wide, mode="clip")
    return wide > 1, wide <= -2, jnp.clip(wide, -1, 1), jnp.abs(wide), wide // 3, *taken


def spectral_radius(a):
    return jnp.abs(jnp.linalg.eigvals(a)).max(-1)


def normalise(x, axis=-1):
    x = x - x.max(axis, keepdims=True)
    return x - x.sum(axis, keepdims=True)


def convolve(images, filters):
    return lax.conv_general_dilated(images, filters, (2, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def halves(a, b):
    return [jnp.matmul(a.astype(t), b.astype(t), preferred_element_type=np.float32) for t in (jnp.bfloat16, np.float16)]


def attend(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def attend_to_lengths(q, k, v):
    return jax.nn.dot_product_attention(
        q, k, v, key_value_seq_lengths=jnp.argmax(k[:, :, 0, 0], 1).astype(np.int32) + 1
    )


def attend_with_dropout(q, k, v, bias, draws):
    weights = jax.nn.softmax(jnp.where(draws[0, 0] < 2, q @ k.mT + bias, -1e30))
    return (jnp.where(draws < 1, weights / 0.8, 0) @ v).sum()


def special(x):
    return jax.scipy.special.erfinv(x / 9), lax.lgamma(x), lax.digamma(x * x + 1), jnp.sin(x * 99), jnp.exp(x + 1j * x)


def solve_with_factor(a):
    factor = jnp.linalg.cholesky(a + 9 * jnp.eye(a.shape[-1], dtype=a.dtype))
    return lax.linalg.triangular_solve(factor, a, lower=True)


PLACES = whole(300, dtype=np.int32)

# A function and its arguments. Results must be exact, except in the cases that round. All but the shared ones get the
# kernels that they would in a larger program.
CASES = {
    "resident rows": (normalise, whole(7, 333)),
    "looping rows": (normalise, whole(2, 5001)),
    "columns": (lambda x: normalise(x, 0), whole(50, 70)),
    "split sum": (lambda x: x.sum(), whole(200_003)),
    "split columns": (lambda x: x.sum(0), whole(3001, 48)),
    "search": (lambda x: x.argmax(1), whole(70, 45)),
    "padding": (lambda x: jnp.pad(x, 3)[::-1], whole(21, 13)),
    "vectors": (lambda x, y: x * y + 1, whole(513, 260), whole(260)),
    "updates in place": (lambda x: lax.fori_loop(0, 3, lambda i, x: x + i.astype(x.dtype), x), whole(37, 301)),
    "long loop": (lambda x: lax.fori_loop(0, 70_000, lambda _, x: x * 3 + 1, x), whole(2, dtype=np.int32)),
    "long chain": (search_in_loop, whole(37, 24, dtype=np.uint32)),
    "rows in place": (lambda x: lax.fori_loop(0, 3, lambda _, x: x - x.max(1, keepdims=True), x), whole(37, 45)),
    "transpose": (lambda x: x.T, whole(372, 356)),
    "odd transpose": (lambda x: x.T, whole(1031, 1024)),
    "gather": (lambda x, i: x[i], whole(40, 9), PLACES),
    "scatter": (lambda x, i, updates: x.at[i].add(updates), whole(37), PLACES, whole(300)),
    "scatter of integers": (lambda x, i: x.at[i].add(i), whole(37, dtype=np.int32), PLACES),
    "scatter of bytes": (lambda x, i: x.at[i].add(i.astype(np.int8)), whole(37, dtype=np.int8), PLACES),
    "scatter of halves": (lambda x, i: x.at[i].max(i.astype(np.float16)), whole(37, dtype=np.float16), PLACES),
    "scatter of 64 bits": (lambda x, i: x.at[i].add(i.astype(np.int64) << 33), whole(37, dtype=np.int64), PLACES),
    "product": (lambda a, b: a @ b + 1, whole(37, 45), whole(45, 35)),
    "transposed products": (lambda a, b: jnp.einsum("bki,bjk->bij", a, b), whole(2, 24, 70), whole(2, 68, 24)),
    "16-bit products": (halves, whole(40, 24), whole(24, 36)),
    "product of bytes": (multiply_bytes, whole(40, 24, dtype=np.int8), whole(24, 36, dtype=np.int8), whole(40, 36) > 9),
    "matrix by vector": (lambda a, x, y: (a @ x, y @ a), whole(70, 300), whole(300), whole(70)),
    "convolution": (convolve, whole(2, 9, 7, 16), whole(3, 3, 16, 20)),
    "scan of rows": (lambda x: x.cumsum(1), whole(5, 300)),
    "long scan": (lambda x: lax.cumsum(x, reverse=True), whole(20_001)),
    "scan of columns": (lambda x: lax.cummax(x, 0), whole(700, 5)),
    "sort of rows": (lambda x: jnp.argsort(x, 1).astype(np.int32), whole(3, 300)),
    "radix sort": (lambda x: lax.sort((x, lax.iota(np.int32, x.size)), num_keys=1), spread(9001)),
    "sort of 64 bits": (lambda x: jnp.sort(x << 30), whole(5001, dtype=np.int64)),
    "top k": (lambda x: lax.top_k(x, 20), spread(2, 9001)),
    "random bits": (lambda key: jax.random.bits(key, (700,), np.uint32), np.uint32([1, 2])),
    "rounding FFT": (jnp.fft.fft, spread(3, 360)),
    "rounding real FFTs": (lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) * 2), spread(12, 64)),
    "rounding short FFT": (jnp.fft.fft, spread(5, 8)),
    "rounding prime FFT": (jnp.fft.rfft, spread(2, 67)),
    "rounding chirped FFT": (jnp.fft.ifft, spread(3, 131)),
    "rounding long FFT": (jnp.fft.fft, spread(1 << 13)),
    "rounding attention": (attend, *spread(3, 1, 70, 1, 16)),
    "rounding attention's gradient": (
        jax.grad(lambda *x: (attend(*x) ** 2).sum(), (0, 1, 2)),
        *spread(3, 1, 70, 1, 16),
    ),
    "rounding attention to a cache": (attend_to_lengths, spread(2, 1, 4, 16), *spread(2, 2, 520, 1, 16)),
    "rounding attention with dropout": (
        jax.grad(attend_with_dropout, (0, 1, 2, 3)),
        spread(2, 33, 8),
        *spread(2, 2, 160, 8),
        spread(33, 160),
        spread(2, 33, 160),
    ),
    "widened comparisons": (compare_widened, whole(300, dtype=np.int32)),
    "rounding functions": (special, spread(50)),
    "rounding solve": (lambda a: jnp.linalg.solve(a + 9 * jnp.eye(9, dtype=a.dtype), a), spread(9, 9)),
    "rounding Cholesky": (lambda a: jnp.linalg.cholesky(a + 99 * jnp.eye(131, dtype=a.dtype)), spread(131, 131)),
    "rounding small solves": (solve_with_factor, spread(35, 3, 3)),
    "rounding LU": (lax.linalg.lu, spread(3, 40, 19)),
    "rounding QR": (lambda a: jnp.linalg.qr(a, "r"), spread(3, 40, 19)),
    "rounding eigenvalues": (spectral_radius, spread(1, 19, 19)),
    "rounding eigenvalues of many": (spectral_radius, spread(70, 3, 3)),
    "rounding complex eigenvalues": (lambda a: spectral_radius(lax.complex(*a)), spread(2, 17, 17)),
    "rounding tridiagonal solve": (lambda a: lax.linalg.tridiagonal_solve(*a[:3], a[3:].T), spread(5, 13)),
}

SHARED = ["resident rows", "looping rows", "columns", "split sum", "split columns", "search", "transpose", "product"]
CASES |= {f"shared {case}": CASES[case] for case in SHARED}
CASES["shared counts"] = (lambda x, i: (x.mean(1), x[i - 41]), whole(47, 32), PLACES)
CASES |= {f"resident loop {seed}": (make_program(seed)[0], *make_program(seed)[1]) for seed in range(24)}

SHORT = {
    "oclgrind": [
        "resident rows",
        "updates in place",
        "resident loop 17",
        "long chain",
        "columns",
        "transpose",
        "scatter",
        "product",
        "convolution",
        "scan of rows",
        "shared resident rows",
        "shared counts",
    ],
    "radeon_oclgrind": ["sort of rows", "top k", "rounding FFT"],
    "small_oclgrind": ["looping rows", "scan of rows", "product"],
    "rusticl": [
        "widened comparisons",
        "resident loop 5",
        "product of bytes",
        "resident rows",
        "scatter of 64 bits",
        "rounding LU",
    ],
}

# As ordinary ops, each of these takes minutes to simulate.
LEFT_OUT = {("small_oclgrind", case) for case in ("radix sort", "sort of 64 bits", "top k", "rounding long FFT")}


def run(folder, variables, function, *arguments):
    """Returns the finished command, which leaves its results in the folder."""
    (folder / "program.mlir").write_text(backends.lower(function, *arguments))
    inputs = [folder / f"{i}.npy" for i in range(len(arguments))]
    for path, argument in zip(inputs, arguments, strict=True):
        np.save(path, argument)
    command = [COMMAND, "run", folder / "program.mlir", *inputs, "-o", folder / "results"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600, check=False)


@pytest.mark.parametrize(
    ("driver", "case"),
    [
        pytest.param(d, case, marks=[] if case in SHORT[d] else pytest.mark.full)
        for d in SHORT
        for case in CASES
        if (d, case) not in LEFT_OUT
    ],
)
def test_kernels_are_clean_and_right(tmp_path, driver, case):
    function, *arguments = CASES[case]
    variables = getattr(opencl_drivers, driver)(tmp_path)
    variables["TENON_SHARE_KERNELS"] = "on" if case.startswith("shared") else "off"
    if case.startswith(("random bits", "widened comparisons", "resident loop")):
        variables["OCLGRIND_BUILD_OPTIONS"] = opencl_drivers.UNOPTIMISED
    done = run(tmp_path, variables, function, *arguments)
    assert (done.returncode, done.stderr.replace(LLVMPIPE_NOTICE, "")) == (0, "")
    with jax.default_device(backends.xla_device()):  # each platform has its own calls for some factorisations
        text = backends.lower(function, *arguments)
    for i, answer in enumerate(backends.run_text(backends.xla_device(), text, arguments)):
        result = np.load(tmp_path / "results" / f"result_{i}.npy")
        if case.startswith("rounding"):
            assert_allclose(result, answer, rtol=0, atol=1e-5 * np.abs(answer).max())
        else:
            assert_array_equal(result, answer)


def test_a_program_that_needs_f64_is_told_how_to_get_it(tmp_path):
    done = run(tmp_path, opencl_drivers.rusticl(tmp_path), jnp.sqrt, whole(3, dtype=np.float64))
    assert done.returncode == 1
    assert "needs f64" in done.stderr
    assert "RUSTICL_FEATURES=fp64" in done.stderr


def test_an_op_that_needs_more_than_the_largest_buffer_is_a_clear_error(tmp_path):
    """PoCL gives one buffer a quarter of its memory."""
    done = run(
        tmp_path,
        opencl_drivers.pocl(tmp_path) | {"POCL_MEMORY_LIMIT": "1"},
        lambda x: jnp.sort(jnp.tile(x, 100 << 20)),
        whole(1),
    )
    assert done.returncode == 1
    assert "at most 256.00 MiB in one buffer" in done.stderr


MISCOMPILED = {
    "integer arithmetic": "-Dget_group_id=get_global_offset",
    "floating-point arithmetic": "-Dfma=mix",
    "shared memory": "-Dbarrier=mem_fence",
}


@pytest.mark.parametrize("part", MISCOMPILED)
def test_a_device_that_computes_garbage_is_refused(tmp_path, part):
    variables = opencl_drivers.oclgrind(tmp_path) | {"OCLGRIND_BUILD_OPTIONS": MISCOMPILED[part]}
    done = run(tmp_path, variables | {"OCLGRIND_DATA_RACES": "0"}, jnp.negative, whole(3))
    assert done.returncode == 1
    assert "fails its known-answer test" in done.stderr
    assert part in done.stderr


def test_a_failure_passes_the_choice_on_and_only_a_pass_is_cached(tmp_path):
    def log(cache, **more):
        variables = {"TENON_BACKEND": "auto", "CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}
        variables |= {"TENON_LOG": "info", "TENON_CACHE_DIR": str(tmp_path / cache)}
        done = run(tmp_path, opencl_drivers.oclgrind(tmp_path) | variables | more, jnp.negative, whole(3))
        assert done.returncode == 0, done.stderr
        return done.stderr

    for more in {"OCLGRIND_BUILD_OPTIONS": "-Dfma=mix"}, {}:  # the second finds the miscompiled kernel in the cache
        refused = log("broken", **more)
        assert "passing over opencl: Oclgrind Simulator fails its known-answer test" in refused
        assert "through cpu" in refused
    assert "passes its known-answer test" in log("sound")
    again = log("sound")
    assert "through opencl" in again
    assert "known-answer" not in again
