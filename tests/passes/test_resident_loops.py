"""A loop of small steps is one launch, and gives what the host's step-by-step plan and XLA give."""

import re

import backends
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from backends import normal
from jax import lax
from numpy.testing import assert_allclose

pytestmark = pytest.mark.full("opencl")


def check(device, function, *arguments, tolerance=2e-4):
    """The teams of its resident loops, once its results are found right."""
    with jax.default_matmul_precision("highest"), jax.enable_x64():
        text = backends.lower(function, *arguments)
        expected = jax.tree.leaves(jax.jit(function)(*jax.device_put(arguments, backends.xla_device())))
    executable = backends.compile_text(device, text)
    for found, answer in zip(backends.execute(device, executable, arguments), expected, strict=True):
        assert_allclose(found, answer, rtol=0, atol=tolerance * np.abs(answer).max())
    return re.findall(r"resident on (.*)", executable.cost_analysis()["plan"])


@pytest.fixture(params=["never", "always"])
def device(request, backend):
    if backend != "cpu" and request.param == "always":
        pytest.skip("only the CPU has two tiers")
    return backends.open_device(backend, cpu_compile=request.param, threads=2)


def collatz_steps(n):
    def step(state):
        return jnp.where(state[0] % 2 == 0, state[0] // 2, 3 * state[0] + 1), state[1] + 1

    return lax.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]


def test_a_scalar_loop_is_one_launch(device):
    assert check(device, collatz_steps, np.int32(27)) == ["1 thread"]


@pytest.mark.parametrize("count", [2, 1021, 4096])
def test_instances_leave_their_loops_when_they_are_done(device, count):
    assert len(check(device, jax.vmap(collatz_steps), np.arange(1, count + 1, dtype=np.int32))) == 1


@pytest.mark.parametrize("count", [37, 1021])
@pytest.mark.parametrize("asks", [jnp.any, jnp.all])
def test_instances_that_ask_about_each_other_keep_in_step(device, asks, count):
    def run(x):
        def step(state):
            return state[0] * 0.9 + jnp.where((state[0] > 2).any(), 0.01, 0) * jnp.arange(count) / count, state[1] + 1

        return lax.while_loop(lambda state: asks(state[0] > 0.2), step, (x, 0))

    assert check(device, run, 1 + np.abs(normal(count))) or device.device_kind.startswith("CPU")


@pytest.mark.parametrize("sides", [(70, 300), (300, 70)])
def test_nested_vmaps_are_one_set_of_instances(device, sides):
    def escape(x, y):
        step = lambda state: ((state[0] * x + y + 1) % 1000, state[1] + 1)
        return lax.while_loop(lambda state: (state[0] > 30) & (state[1] < 400), step, (x + y, 0))

    grid = jax.vmap(jax.vmap(escape, (None, 0)), (0, None))
    (team,) = check(device, grid, *(np.arange(side, dtype=np.int32) for side in sides), tolerance=0)
    assert int(team.split()[0]) > max(sides) or device.device_kind.startswith("CPU")


def test_positions_in_a_grid_of_instances_are_kept(device):
    def run(x):
        def step(x, row):
            i, j = (lax.broadcasted_iota(np.int32, x.shape, dim) for dim in (0, 1))
            return (x * 3 + i * row + j) % 1009, x

        return lax.scan(step, x, jnp.arange(40, dtype=np.int32))

    for shape in (90, 200), (200, 90):
        check(device, run, np.ones(shape, np.int32), tolerance=0)


def test_each_instance_fills_its_own_part_of_a_stack(device):
    def path(start, kicks):
        def step(y, kick):
            y = y + 0.1 * jnp.stack([y[1], -y[0], kick]) * np.float32([1, 0.5, 2])
            return y, y

        return lax.scan(step, start, kicks)

    for axis in 0, 1:
        assert len(check(device, jax.vmap(path, (0, 1), axis), normal(640, 3), normal(50, 640))) == 1


def test_positions_and_constants_differ_among_instances(device):
    table = normal(512, 2)

    def run(x):
        return lax.fori_loop(0, 40, lambda i, x: 0.5 * x + table * (jnp.arange(512)[:, None] % 7 == i % 7), x)

    assert len(check(device, run, normal(512, 2))) == 1


def test_instances_that_interact_are_not_parted(device):
    def run(x):
        return lax.fori_loop(0, 30, lambda _, x: x + 0.01 * jnp.tanh(x[:, None] - x).sum(1) - 0.1 * x.mean(), x)

    assert all(team.startswith("1 ") for team in check(device, run, normal(24)))


def test_a_filter_with_solves_and_its_gradient(device):
    def likelihood(a, ys):
        def step(cov, y):
            cov = a @ cov @ a.T + jnp.eye(3)
            gain = jnp.linalg.solve(cov + jnp.eye(3), cov)
            return cov - gain.T @ cov, jax.scipy.stats.multivariate_normal.logpdf(y, jnp.zeros(3), cov)

        return lax.scan(step, jnp.eye(3), ys)[1].sum()

    assert len(check(device, jax.grad(likelihood), 0.3 * normal(3, 3), normal(40, 3))) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda a: jnp.linalg.qr(a)[1] ** 2,
        lambda a: a * jnp.linalg.eigvalsh(a + a.T),
        lambda a: jnp.sort(a, 0)[::-1].cumsum(1),
        lambda a: a.at[jnp.argmax(a, 1) % 2].add(a),
    ],
    ids=["qr", "eigh", "sort", "scatter"],
)
def test_small_routines_run_inside(device, function):
    def run(a, kicks):
        return lax.scan(lambda x, kick: (0.01 * jnp.tanh(function(x + kick)), None), a, kicks)[0]

    assert check(device, run, normal(4, 4), normal(30, 4, 4), tolerance=1e-3)


def test_small_matmuls_run_inside(device):
    def run(w, v, x):
        return lax.scan(lambda x, _: (jnp.tanh(x @ w) @ v + 0.5 * x, x.sum(1)), x, length=60)

    assert check(device, run, normal(4, 32) / 2, normal(32, 4) / 16, normal(8, 4))


@pytest.mark.parametrize("other_use", [False, True])
def test_a_tall_matrix_is_multiplied_from_both_sides(device, other_use):
    def run(x, y):
        def step(i, w):
            w = lax.cond(i % 3 == 0, lambda: w - 0.002 * (jnp.tanh(x @ w) - y) @ x, lambda: 0.9 * w)
            return w + 0.01 * x[i] if other_use else w

        return lax.fori_loop(0, 50, step, jnp.ones(7, x.dtype))

    assert check(device, run, normal(300, 7), normal(300))


def test_a_wide_solver_reads_its_condition_where_it_runs(device):
    def run(places, b):
        return jax.scipy.sparse.linalg.cg(lambda x: 9 * x - x[places] - jnp.zeros_like(x).at[places].add(x), b)[0]

    check(device, run, np.random.default_rng(0).permutation(100_000), normal(100_000))


def test_branches_and_inner_loops(device):
    def step(state, code):
        branches = [
            lambda x, n: (x[::-1] + 1, n),
            lambda x, n: (x, n + collatz_steps(code + 5)),
            lambda x, n: (x.at[n % 9].mul(-0.5), n + 1),
        ]
        return lax.switch(code % 3, branches, *state), state[0].max()

    codes = np.random.default_rng(0).integers(0, 99, 64, np.int32)
    assert len(check(device, lambda x, codes: lax.scan(step, (x, 0), codes), normal(9), codes)) == 1


@pytest.mark.parametrize("shape", [(), (100,), (64, 3)])
def test_a_launch_that_runs_out_of_fuel_resumes_where_it_stopped(device, shape):
    """Each of its loops, one in a condition and one in a branch, takes several launches."""

    def spin(x, trips):
        def step(state):
            mixed = state[0] * np.uint32(1664525) + state[1].astype(np.uint32)
            return (mixed + jnp.roll(mixed >> 7, 1, -1) if shape else mixed), state[1] + 1

        return lax.while_loop(lambda state: state[1] < trips, step, (x, 0))[0]

    def run(x, trips):
        def step(state):
            x, i = state
            return lax.cond(i % 2 == 0, lambda: spin(x, trips), lambda: x + 3) ^ x, i + 1

        goes_on = lambda state: state[1] < 3 + (spin(state[0], trips).ravel()[0] == 1)
        return lax.scan(lambda x, _: (lax.while_loop(goes_on, step, (x, 0))[0],) * 2, x, length=2)

    x = np.random.default_rng(0).integers(0, 1 << 32, shape, np.uint32)
    assert check(device, run, x, np.int32(30_000 if shape else 400_000), tolerance=0)


def test_a_few_lanes_need_not_wait_for_all_the_others():
    device = backends.open_device("cpu", threads=1)
    assert check(device, jax.vmap(collatz_steps), np.arange(1, 8193, dtype=np.int32)) != ["1 thread"]


def test_both_tiers_of_the_cpu_give_the_same_bits():
    def run(x):
        return lax.fori_loop(0, 300_000, lambda _, x: jnp.sin(x) + 0.1 * x.sum() / x.size + jnp.exp(-x * x), x)

    results = [backends.run(backends.open_device("cpu", cpu_compile=tier), run, normal(5)) for tier in ("never", "hot")]
    assert results[0][0].tobytes() == results[1][0].tobytes()


@pytest.mark.parametrize("setting", [{"resident_loops": "off"}, {"check": "on"}])
def test_settings_that_leave_loops_to_the_host(setting):
    assert check(backends.open_device("cpu", **setting), collatz_steps, np.int32(27)) == []
