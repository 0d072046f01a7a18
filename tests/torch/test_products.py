"""tenon.torch against torch's own products in double precision, on the CPU and on a GPU if torch has one."""

import ctypes
import itertools
import os
import subprocess
import sys
import threading

import pytest

torch = pytest.importorskip("torch")

import tenon.torch

FLOATS = [torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.complex64, torch.complex128]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
SHAPES = {
    "mm": [(5, 19), (19, 7)],
    "addmm": [(7,), (5, 19), (19, 7)],
    "bmm": [(3, 5, 19), (3, 19, 7)],
    "baddbmm": [(3, 1, 7), (3, 5, 19), (3, 19, 7)],
    "mv": [(5, 19), (19,)],
    "addmv": [(5,), (5, 19), (19,)],
    "dot": [(19,), (19,)],
}


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    torch.manual_seed(0)
    yield request.param
    tenon.torch.disable()


def on_tenon(function, *arguments, **options):
    """The result, and the products that it took."""
    before = tenon.torch.call_counts()
    tenon.torch.enable()
    try:
        result = function(*arguments, **options)
    finally:
        tenon.torch.disable()
    return result, {op: count - before[op] for op, count in tenon.torch.call_counts().items() if count > before[op]}


def widen(x):
    return x.cpu().to(torch.complex128 if x.is_complex() else torch.float64)


def assert_near(found, expected):
    tolerance = 4 * torch.finfo(found.dtype).eps
    largest = expected.abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(widen(found), expected, rtol=tolerance, atol=tolerance * largest)


def check(op, *tensors, **options):
    expected = getattr(torch, op)(*map(widen, tensors), **{name: x for name, x in options.items() if name != "out"})
    found, counts = on_tenon(getattr(torch, op), *tensors, **options)
    assert counts == {op: 1}
    assert (found.dtype, found.device) == (tensors[-1].dtype, tensors[-1].device)
    assert_near(found, expected)
    return found


def layouts(shape, device, writable=False):
    """A random tensor in each of several stride patterns."""
    rank, wider = len(shape), [2 * side + 1 for side in shape]
    yield torch.randn(shape, device=device)
    yield torch.randn(shape[::-1], device=device).permute(*reversed(range(rank)))
    yield torch.randn(wider, device=device)[tuple(slice(1, side + 1) for side in shape)]
    yield torch.randn(wider, device=device)[(slice(1, None, 2),) * rank]
    if not writable:
        yield torch.randn(shape[1:], device=device).expand(shape)
        yield torch.randn(sum(shape), device=device).as_strided(shape, (1,) * rank)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("op", SHAPES)
def test_each_op_and_type(device, op, dtype):
    tensors = [torch.randn(shape, dtype=dtype, device=device) for shape in SHAPES[op]]
    assert check(op, *tensors).is_contiguous()
    if len(tensors) == 3:
        for alpha, beta in [(0.5, -2), (3, 0), (0, 1), (1 + 2j, 3j) if dtype.is_complex else (1, 1)]:
            check(op, *tensors, alpha=alpha, beta=beta)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_as_in_torch(device, dtype):
    c, a, b = (torch.randint(0, torch.iinfo(dtype).max, shape, dtype=dtype) for shape in SHAPES["addmm"])
    found, _ = on_tenon(torch.addmm, c.to(device), a.to(device), b.to(device), alpha=3, beta=2)
    assert torch.equal(found.cpu(), torch.addmm(c, a, b, alpha=3, beta=2))


@pytest.mark.parametrize("op", ["mm", "bmm"])
def test_stride_patterns(device, op):
    for a, b in itertools.product(*(layouts(shape, device) for shape in SHAPES[op])):
        check(op, a, b)


def test_conjugated_and_negated_views(device):
    c, a, b = (torch.randn(shape, dtype=torch.complex64, device=device) for shape in SHAPES["addmm"])
    check("addmm", c.conj(), a, b)
    check("addmm", c, a.conj(), b.T.contiguous().mH, out=torch.zeros(5, 7, dtype=c.dtype, device=device).conj())
    check("mm", a.conj().imag, b.real)


def test_out_is_written_in_place_and_nothing_around_it(device):
    a, b = (torch.randn(shape, device=device) for shape in SHAPES["mm"])
    for out, c in itertools.product(layouts((5, 7), device, writable=True), layouts((5, 7), device)):
        whole = out if out._base is None else out._base
        out.zero_()
        before, address, strides = whole.clone(), out.data_ptr(), out.stride()
        assert check("addmm", c, a, b, out=out) is out
        assert (out.data_ptr(), out.stride()) == (address, strides)
        out.zero_()
        assert torch.equal(whole, before)
    assert check("mm", a, b, out=torch.empty(0, device=device)).shape == (5, 7)


def test_in_place(device):
    a, b = (torch.randn(shape, device=device) for shape in SHAPES["mm"])
    for c in layouts((5, 7), device, writable=True):
        expected, version = torch.addmm(widen(c), widen(a), widen(b), beta=0.5), c._version
        assert on_tenon(c.addmm_, a, b, beta=0.5)[1] == {"addmm": 1}
        assert_near(c, expected)
        assert c._version > version


def test_a_beta_of_zero_hides_nans(device):
    a, b = (torch.randn(shape, device=device) for shape in SHAPES["mm"])
    check("addmm", torch.full((5, 7), torch.nan, device=device), a, b, beta=0)


@pytest.mark.parametrize(("batch", "m", "k", "n"), [(0, 2, 3, 4), (2, 0, 3, 4), (2, 3, 0, 4), (2, 3, 4, 0)])
def test_empty_tensors(device, batch, m, k, n):
    c, a, b = (torch.randn(batch, *shape, device=device) for shape in [(m, n), (m, k), (k, n)])
    check("bmm", a, b)
    check("baddbmm", c, a, b, beta=2)


@pytest.mark.skipif("dtype" not in torch.ops.aten.mm.overloads(), reason="this torch has no out_dtype")
def test_out_dtype(device):
    a, b = (torch.randn(shape, dtype=torch.bfloat16, device=device) for shape in SHAPES["mm"])
    found, _ = on_tenon(torch.mm, a, b, out_dtype=torch.float32)
    assert found.dtype == torch.float32
    assert_near(found, widen(a) @ widen(b))


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("shape", [(19,), (5, 19), (3, 5, 19)])
def test_linear_forward_and_backward(device, shape, has_bias):
    def differentiate(*tensors):
        tensors = [x.requires_grad_() for x in tensors]
        y = torch.nn.functional.linear(*tensors)
        return y.detach(), *torch.autograd.grad(y.sum(), tensors)

    tensors = [torch.randn(own, device=device) for own in [shape, (7, 19), (7,)][: 2 + has_bias]]
    expected = differentiate(*map(widen, tensors))
    found, counts = on_tenon(differentiate, *tensors)
    assert sum(counts.values()) == 3
    for pair in zip(found, expected, strict=True):
        assert_near(*pair)


def test_complex_and_second_derivatives(device):
    tensors = [torch.randn(2, 3, 3, dtype=torch.complex128, device=device, requires_grad=True) for _ in range(3)]
    assert on_tenon(torch.autograd.gradgradcheck, torch.baddbmm, tensors, fast_mode=True)[1]["bmm"] > 0


def test_autocast(device):
    layer, x = torch.nn.Linear(19, 7, device=device), torch.randn(5, 19, device=device)
    with torch.autocast(device, torch.bfloat16):
        y, counts = on_tenon(layer, x)
    assert (y.dtype, counts) == (torch.bfloat16, {"addmm": 1})
    assert_near(y, torch.nn.functional.linear(*(widen(t.bfloat16()) for t in (x, layer.weight, layer.bias))))
    assert on_tenon(y.sum().backward)[1] == {"mm": 1}
    assert_near(layer.weight.grad.bfloat16(), widen(x.bfloat16()).sum(0).expand(7, 19))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: torch.mm(x(2, 3), x(4, 5)), "same reduction dim"),
        (lambda x: torch.mm(x(3), x(3, 5)), "must be 2D"),
        (lambda x: torch.bmm(x(2, 2, 3), x(1, 3, 5)), "Expected size"),
        (lambda x: torch.mm(x(2, 3), x(3, 5).double()), "float64"),
        (lambda x: torch.mm(x(2, 3), x(3, 5), out=x(2, 5).half()), "float16"),
        (lambda x: torch.mm(x(2, 3).bool(), x(3, 5).bool()), "does not multiply"),
        (lambda x: torch.mm(x(2, 3), x(3, 5), out=x(5).expand(2, 5)), "single memory location"),
        (lambda x: torch.addmm(x(4), x(2, 3), x(3, 5)), "broadcast"),
        (lambda x: torch.addmm(x(*[1] * 9), x(2, 3), x(3, 5)), "too many dimensions"),
        (lambda x: torch.addmm(x(5), x(2, 3), x(3, 5), alpha=1j), "must be real"),
        (lambda x: x(5).addmm_(x(2, 3), x(3, 5)), "cannot write"),
    ],
)
def test_mistakes_are_refused(device, call, words):
    with pytest.raises(RuntimeError, match=words):
        on_tenon(call, lambda *shape: torch.ones(shape, device=device))


def test_enabling_twice_and_undoing(device):
    x, before = torch.ones(2, 2, device=device), tenon.torch.call_counts()["mm"]
    tenon.torch.enable("cuda" if device == "cpu" else "cpu")
    assert (x @ x).sum() == 8 and tenon.torch.call_counts()["mm"] == before
    tenon.torch.enable()
    tenon.torch.enable(device)
    assert (x @ x).sum() == 8 and tenon.torch.call_counts()["mm"] == before + 1
    tenon.torch.disable()
    assert (x @ x).sum() == 8 and tenon.torch.call_counts()["mm"] == before + 1
    with pytest.raises(ValueError, match="mps"):
        tenon.torch.enable("mps")


@pytest.mark.filterwarnings("error:Dynamo does not know how to trace")
def test_the_kernels_are_not_compiled(device):
    def square(x):
        for _ in range(1):  # a break in a loop has the whole function run eagerly, with its callees still traced
            torch._dynamo.graph_break()
        return x @ x

    found, counts = on_tenon(torch.compile(square, backend="eager"), torch.ones(2, 2, device=device))
    assert (found.sum(), counts) == (8, {"mm": 1})


def test_threads_share_a_shape(device):
    def work(number):
        x = torch.full((32, 32), float(number), device=device)
        right[number] = all((x @ x).eq(32 * number**2).all() for _ in range(300))

    def run_all():
        threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    right = [False] * 4
    assert on_tenon(run_all)[1] == {"mm": 1200}
    assert all(right)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")
def test_products_keep_their_place_on_the_current_stream():
    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.zeros(256, 256, device="cuda")
            torch.mm(x, x)
            torch.cuda._sleep(10**8)
            return torch.mm(x.fill_(1), x).sum().item()

    assert on_tenon(work) == (256**3, {"mm": 2})


def test_jax_is_not_imported_and_a_bad_setting_is_an_error():
    program = """
import sys, torch, tenon.torch
tenon.torch.enable()
assert "jax" not in sys.modules
torch.ones(2, 2) @ torch.ones(2, 2)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TENON_THREADS": "many"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=False)
    assert done.stderr.startswith("Traceback") and "RuntimeError: Tenon: TENON_THREADS" in done.stderr


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64])
def test_cpu_tensors_need_not_be_aligned(dtype):
    """Weights that are mapped from a file lie wherever its header ends, as distilgpt2's do."""

    def unaligned(*shape):
        x = torch.randn(shape, dtype=dtype)
        moved = torch.frombuffer(bytearray(x.nbytes + 1), dtype=dtype, offset=1).view(shape)
        assert moved.data_ptr() % 2 == 1
        ctypes.memmove(moved.data_ptr(), x.data_ptr(), x.nbytes)
        return moved

    c, a, b = unaligned(7), unaligned(5, 19), unaligned(7, 19).T
    check("addmm", c, a, b)
    check("mm", a[::2], b, out=unaligned(3, 14)[:, ::2])
    check("mm", a, a.T)
