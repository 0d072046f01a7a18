"""The back end of torch.compile against eager PyTorch, on the CPU and on a GPU if torch has one."""

import copy
import os

import pytest

torch = pytest.importorskip("torch")

import aliasing
import tenon.torch
from tenon.torch import _compile, _runtime
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.testing import assert_close


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield request.param


@pytest.fixture
def compiled(monkeypatch):
    """The text of each program that is compiled."""
    texts, create = [], _runtime.Executable.__init__
    monkeypatch.setattr(_runtime.Executable, "__init__", lambda *args: texts.append(args[2]) or create(*args))
    return texts


def on_tenon(function, **options):
    return torch.compile(function, backend=tenon.torch.backend, fullgraph=True, **options)


def differentiate(model, x):
    y = model(x)
    weights = torch.arange(y.numel(), device=y.device).view(y.shape).cos()
    return y, torch.autograd.grad((y * weights).sum(), list(model.parameters())), list(model.buffers())


def check_model(model, *inputs, tolerance=1e-4, **options):
    ours = on_tenon(copy.deepcopy(model), **options)
    for x in inputs:
        found, expected = differentiate(ours, x), differentiate(model, x)
        assert_close(found, expected, rtol=tolerance, atol=tolerance)


def test_new_lengths_are_not_traced_again(device):
    torch._dynamo.utils.counters.clear()
    layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0, batch_first=True, device=device)
    check_model(layer, *(torch.randn(2, length, 32, device=device) for length in (33, 40, 47)), dynamic=True)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}], ids=["post", "pre"])
def test_an_encoder_in_inference(device, options, monkeypatch):
    """torch's fast path, which the device "tenon" would turn off, is one op for the layer or for its attention."""

    def run(x):
        padded = layer(x, src_key_padding_mask=ignored)
        return layer(x), padded, layer.self_attn(x, x, x, ignored), layer.self_attn(x, x, x, need_weights=False)

    monkeypatch.setattr(torch.backends.mha, "_is_fastpath_enabled", True)
    layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True, device=device, **options).eval()
    x, ignored = torch.randn(2, 9, 32, device=device), (torch.arange(9) >= torch.tensor([[9], [5]])).to(device)
    with torch.no_grad():
        assert_close(on_tenon(run)(x), run(x), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_convolutions_and_running_statistics(device, memory_format):
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)),
        *(nn.ConvTranspose2d(8, 4, 3, 2, groups=2), nn.GroupNorm(2, 4), nn.Upsample(scale_factor=2), nn.AvgPool2d(2)),
    ).to(device, memory_format=memory_format)
    x = torch.randn(2, 3, 12, 12, device=device).to(memory_format=memory_format)
    check_model(model, x, x + 1, tolerance=1e-3)
    assert on_tenon(model[:4])(x).stride() == model[:4](x).stride()


def test_autocast(device):
    model = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16), nn.SiLU(), nn.Linear(16, 4)).to(device)
    with torch.autocast(device, torch.bfloat16):
        check_model(model, torch.randn(3, 16, device=device), tolerance=4e-2)


def test_attention_keeps_no_scores_for_its_gradient(device, compiled):
    def run(attend):
        y = attend(*inputs, is_causal=True, enable_gqa=True)
        return y, torch.autograd.grad(y.square().sum(), inputs)

    inputs = [torch.randn(2, heads, 48, 16, device=device, requires_grad=True) for heads in (4, 2, 2)]
    attend = functional.scaled_dot_product_attention
    assert_close(run(on_tenon(lambda *args, **options: attend(*args, **options))), run(attend), rtol=1e-3, atol=1e-3)
    signatures = [next(line for line in text.splitlines() if b"@main" in line) for text in compiled]
    assert len(signatures) == 2 and not any(b"48x48" in line for line in signatures)


@pytest.mark.parametrize("seed", range(int(os.environ.get("ALIASING_SEEDS", "8"))))
def test_views_see_each_others_writes(device, seed):
    """The results must alias as they would, so a later write to each is compared too."""

    def run(function):
        tensors = function(*aliasing.inputs(device))
        return [x.add_(1) for x in tensors]

    graph = make_fx(lambda *tensors: aliasing.program(seed, tensors))(*aliasing.inputs(device))
    try:
        assert_close(run(torch.compile(graph, backend="aot_eager")), run(graph))
    except (AssertionError, RuntimeError):
        pytest.skip("AOTAutograd itself gets this program wrong")
    assert_close(run(on_tenon(graph)), run(graph), rtol=0, atol=0)


def test_arguments_with_gaps_offsets_and_overlaps(device):
    def step(left, right, wide):
        left.add_(wide)
        right.mul_(2)
        return wide.T, wide.as_strided((2, 2), (1, 1), 0) + 1

    def run(function):
        x = torch.arange(24.0, device=device).view(4, 6)
        return x, function(x[1:, :3], x[:1, 1::2], torch.arange(4.0, device=device)[1:].expand(3, 3))

    assert_close(run(on_tenon(step)), run(step))


def test_a_graph_notices_arguments_that_lie_otherwise(device):
    """Dynamo's own guards do not cover a backward graph's arguments, so this calls the back end without them."""
    x = torch.randn(4, 4, dtype=torch.complex64, device=device)
    graph = _compile._Graph(make_fx(lambda x: [x * 2])(x), [x])
    for own in (x, x, x.T, x.T, x.T.conj(), x[1:], x[:3], x):
        assert_close(graph([own]), [own * 2])


def test_a_cache_is_updated_in_place(device, compiled):
    cache = torch.zeros(2, 1024, 4, device=device)
    step = on_tenon(lambda cache, place, x: cache.index_copy_(1, place, x).sum())
    totals = [
        step(cache, torch.tensor([i], device=device), torch.full((2, 1, 4), i + 1.0, device=device)) for i in range(3)
    ]
    assert [x.item() for x in totals] == [8, 24, 48] and cache[1, :4, 0].tolist() == [1, 2, 3, 0]
    assert len(compiled) == 1 and b"buffer_donor" in compiled[0]


def test_numbers_and_tensors_of_the_host(device):
    function = on_tenon(lambda x, factor, step: (x * factor / step.add_(1), step + 1), dynamic=True)
    x, step = torch.ones(3, device=device), torch.tensor(0.0)
    for i in range(1, 4):
        assert_close(function(x, 0.3 * i * i, step), (x * 0.3 * i, torch.tensor(i + 1.0)))


def test_dropout_follows_the_seed_and_its_gradient_agrees(device):
    function = on_tenon(lambda x: functional.dropout(x) + 4 * functional.dropout(x))
    x = torch.ones(4000, device=device, requires_grad=True)
    torch.manual_seed(1)
    first, second = function(x), function(x)
    torch.manual_seed(1)
    assert torch.equal(function(x), first) and not torch.equal(first, second)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    assert first.unique(return_counts=True)[1].tolist() == pytest.approx([1000] * 4, rel=0.1)


def test_transforms_and_factorisations(device):
    def function(x):
        square = x @ x.T + torch.eye(6, device=x.device)
        solved = torch.linalg.solve(square, x) + torch.linalg.cholesky(square) @ x
        return (
            torch.fft.irfft(torch.fft.rfft(solved) * 2j),
            torch.linalg.eigvalsh(square),
            torch.linalg.slogdet(x[:, :6])[1],
        )

    def run(function):
        results = function(x)
        return results, torch.autograd.grad(sum(y.square().sum() for y in results), x)

    x = torch.randn(6, 8, device=device, requires_grad=True)
    assert_close(run(on_tenon(function)), run(function), rtol=1e-3, atol=1e-2)


def test_an_op_that_we_lack_is_named(device):
    with pytest.raises(NotImplementedError, match="no lowering for aten.special_airy_ai"):
        on_tenon(lambda x: torch.special.airy_ai(x))(torch.ones(3, device=device))


def test_a_bad_index_is_an_error():
    with pytest.raises(RuntimeError, match="embedding.*out of range"):
        on_tenon(lambda *args: functional.embedding(*args))(torch.tensor([1, 5]), torch.ones(5, 2))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")
def test_a_program_keeps_its_place_on_the_current_stream():
    function, x = on_tenon(lambda x: (x @ x).sum()), torch.zeros(256, 256, device="cuda")
    function(x).item()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        assert function(x.fill_(1)).item() == 256**3
