"""The device "tenon", on the back end that TENON_BACKEND names, against torch's CPU."""

import copy
import gc
import io
import itertools
import math
import os
import pickle
import subprocess
import sys
import threading

import pytest

torch = pytest.importorskip("torch", minversion="2.10")

import aliasing
import tenon.torch
from tenon.torch import _runtime
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

tenon.torch.register_device()


def agree(function, **limits):
    """`function` is given the name of a device."""
    results = []
    for device in ("cpu", "tenon"):
        torch.manual_seed(0)
        results.append(tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), function(device)))
    assert_close(results[1], results[0], equal_nan=True, **limits)


@pytest.fixture
def compiled(monkeypatch):
    """The text of each program that is compiled."""
    texts, create = [], _runtime.Executable.__init__
    monkeypatch.setattr(_runtime.Executable, "__init__", lambda *args: texts.append(args[2]) or create(*args))
    return texts


def run_alone(program, **variables):
    program = f"import torch, tenon.torch\ntenon.torch.register_device()\n{program}"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


# Aliases, strides and types.


@pytest.mark.parametrize("seed", range(int(os.environ.get("ALIASING_SEEDS", "30"))))
def test_views_see_each_others_writes(seed):
    def run(device):
        def sometimes_flush(rng):
            if rng.random() < 0.15:
                torch.tenon.flush()

        tensors = aliasing.program(seed, aliasing.inputs(device), sometimes_flush)
        return tensors, [[step for n, step in zip(x.shape, x.stride(), strict=True) if n > 1] for x in tensors]

    agree(run, rtol=0, atol=0)


def test_views_do_not_enter_python():
    x, calls = torch.ones(2, 3, 4, device="tenon"), []
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
    x.view(6, 4).t()[1:].unsqueeze(0).expand(2, -1, -1).transpose(0, 1)[0].reshape(2, 2, 3)
    sys.setprofile(None)
    assert not calls
    with pytest.raises(RuntimeError, match="out of bounds"):
        x.as_strided([25], [1])


def test_a_storage_is_seen_as_other_types():
    def run(device):
        x = torch.randn(4, 6).to(device)
        x.view(torch.int16)[1, ::2] = 0
        z = torch.view_as_complex(x.view(4, 3, 2))
        z.imag[2].neg_()
        z.conj()[3] = 1 + 2j
        z.conj().imag[0, 0] = 5
        flags = torch.zeros(8, dtype=torch.bool, device=device)
        flags.view(torch.uint8)[3] = 1
        return x, x.view(torch.uint8), x.view(torch.int64) + 1, z.conj() * 2, z.conj().resolve_conj(), ~flags

    agree(run)


def test_a_clone_keeps_its_value_when_the_original_is_overwritten():
    x = torch.arange(4.0).to("tenon")
    kept, alias = x.clone(), x.detach()
    for _ in range(3):
        x.add_(1)
        torch.tenon.flush()
    assert (kept.tolist(), alias.tolist()) == ([0, 1, 2, 3], [3, 4, 5, 6])


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.bfloat16, torch.float16], ids=str)
def test_types_promote_as_in_torch(dtype):
    def run(device):
        x = (torch.arange(6) * 41).to(dtype).to(device)
        others = [3, 0.1, True, torch.tensor(2.5), torch.tensor(3).to(device), torch.arange(6.0).to(device)]
        return [(x + y, x * y, x / y, x == y, torch.where(x > 50, x, y)) for y in others], x.sum(), x.cumsum(0)

    agree(run)


def test_out_is_resized_and_converted():
    def run(device):
        x, out = torch.arange(6.0).to(device), torch.empty(0, dtype=torch.float16, device=device)
        values, places = torch.zeros(2, 2, device=device)[:, 0], torch.empty(0, dtype=torch.int64, device=device)
        torch.max(x.view(2, 3), 1, out=(values, places))
        return torch.add(x, 1, out=out), values._base, places, torch.nonzero(x, out=places.clone().resize_(0))

    agree(run)


def test_one_op_writes_to_destinations_of_either_order():
    x = torch.arange(9.0).view(3, 3).to("tenon")
    for out in (torch.empty_like(x), torch.empty_like(x).T, torch.empty_like(x)):
        torch.tenon.flush()
        assert torch.add(x, x, out=out).tolist() == (2 * x).tolist()


def test_channels_stay_last_without_a_copy(compiled):
    layer = nn.Conv2d(3, 4, 2).to("tenon", memory_format=torch.channels_last)
    y = layer(torch.randn(2, 3, 7, 8).to("tenon")).relu()
    assert y.is_contiguous(memory_format=torch.channels_last)
    y.cpu()
    [signature] = [line for line in compiled[-1].decode().splitlines() if "func.func" in line]
    assert "tensor<4x2x2x3xf32>" in signature and "tensor<2x6x7x4xf32>" in signature


def test_growing_keeps_the_elements_and_refuses_to_leave_an_alias_behind():
    x = torch.arange(4.0).to("tenon")
    assert x.resize_(2, 3).view(-1)[:4].tolist() == [0, 1, 2, 3]
    with pytest.raises(RuntimeError, match="other tensors share"):
        x[0].resize_(100)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 3e-6), (torch.float64, 1e-14)], ids=str)
def test_bessel_functions_on_both_sides_of_their_border(dtype, tolerance):
    x = torch.linspace(-60, 60, 961, dtype=dtype)
    functions = torch.special.i0e, torch.special.i0, torch.special.i1
    agree(lambda device: [function(x.to(device)) for function in functions], rtol=tolerance, atol=0)


def test_a_large_variance_survives_a_large_mean_and_a_strange_first_sample():
    x = torch.randn(1 << 11, 64, 64) + 1000
    x[:64] += 50
    found, expected = torch.var_mean(x.to("tenon"), (0, 1)), torch.var_mean(x.double(), (0, 1))
    assert_close([own.cpu().double() for own in found], list(expected), rtol=1e-4, atol=0)


# Errors.


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x + x[:2], RuntimeError, "broadcast|must match"),
        (lambda x: x + torch.ones(3), RuntimeError, "same device"),
        (lambda x: x.long().add_(0.5), RuntimeError, "can't be cast"),
        (lambda x: x[:1].add_(x), RuntimeError, "cannot write"),
        (lambda x: x.expand(2, 3).add_(1), RuntimeError, "overlap"),
        (lambda x: x[torch.tensor([3])].cpu(), RuntimeError, "aten.index.Tensor: an index is out of range"),
        (lambda x: functional.embedding(-x.long(), x[:, None]).cpu(), RuntimeError, "embedding.*out of range"),
        (lambda x: torch.linalg.cholesky(-x.diag()), torch.linalg.LinAlgError, "positive-definite"),
        (lambda x: torch.special.airy_ai(x), NotImplementedError, "no lowering for aten.special_airy_ai"),
        (lambda x: x.to("tenon:99"), RuntimeError, "there is no tenon:99"),
    ],
)
def test_mistakes_are_refused_and_work_goes_on(call, error, words):
    x = torch.ones(3, device="tenon")
    with pytest.raises(error, match=words):
        call(x)
    assert (x + 1).tolist() == [2, 2, 2]


def test_an_exception_in_a_backward_pass_does_not_end_the_process():
    def interrupt(gradient):
        raise KeyboardInterrupt

    x = torch.ones(3, device="tenon", requires_grad=True)
    y = x * 2
    y.register_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        y.sum().backward()
    assert torch.autograd.grad(x @ x, x)[0].tolist() == [2, 2, 2]


# Several devices.

TWO_DEVICES = """
import copy, pytest
v, w = (torch.arange(6.0, device=f"tenon:{i}").view(2, 3).requires_grad_() for i in range(2))
y = (v.T * 2).to("tenon:1") @ w
y.sum().backward()
assert [x.device.index for x in (y, v.grad, w.grad, copy.deepcopy(w), w[w > 2])] == [1, 0, 1, 1, 1]
assert v.grad.tolist() == w.grad.tolist() == [[6, 6, 6], [24, 24, 24]]
with pytest.raises(RuntimeError, match="same device, but found tenon:0 and tenon:1"):
    v + w
with torch.tenon.device(1):
    assert torch.ones(1, device="tenon").device == torch.ones(1).to("tenon").device == w.device
assert torch.tenon.device_count() == 2 and torch.ones(1, device="tenon").device == v.device
before = torch.tenon.memory_allocated(0)
kept = torch.ones(1 << 20).to("tenon:1")
torch.accelerator.synchronize(1)
assert torch.tenon.memory_allocated(1) >= kept.nbytes > torch.tenon.memory_allocated(0) - before
"""


def test_a_model_spans_two_devices():
    run_alone(TWO_DEVICES, TENON_BACKEND="cpu", TENON_DEVICE_COUNT="2")


# Training.


def network():
    return nn.Sequential(
        *(nn.Conv2d(3, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(16, 8), nn.LayerNorm(8), nn.GELU()),
    )


def train(model, optimiser, device, steps):
    x, labels = torch.randn(5, 3, 8, 8).to(device), torch.randint(8, (5,)).to(device)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.9)
    for _ in range(steps):
        optimiser.zero_grad()
        loss = functional.cross_entropy(model(x), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        schedule.step()
        yield loss.item()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9}),
        ("SGD", {"fused": True, "momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        ("AdamW", {"foreach": False}),
        ("AdamW", {"foreach": True}),
        ("AdamW", {"fused": True}),
        ("Adam", {"fused": True, "amsgrad": True, "weight_decay": 0.1}),
        ("RMSprop", {}),
    ],
    ids=str,
)
def test_optimisers(name, options):
    def run(device):
        model = network().to(device)
        optimiser = getattr(torch.optim, name)(model.parameters(), 1e-2, **options)
        return list(train(model, optimiser, device, 4)), model.state_dict()

    agree(run, rtol=1e-3, atol=1e-4)


def test_a_training_loop_soon_stops_compiling(compiled):
    model = network().to("tenon")
    counts = [len(compiled) for _ in train(model, torch.optim.Adam(model.parameters()), "tenon", 8)]
    assert counts[3] == counts[-1] <= 8


def test_c_and_python_record_the_same_programs(compiled, monkeypatch):
    """Python does all the recording once a second device is in use."""
    from tenon.torch._device import devices

    model = network().to("tenon")
    steps = train(model, torch.optim.AdamW(model.parameters(), fused=True), "tenon", 6)
    counts = [len(compiled) for _ in itertools.islice(steps, 4)]
    monkeypatch.setitem(devices.opened, 1, devices.opened[0])
    assert [len(compiled) for _ in steps] == [counts[-1]] * 2


def test_a_repeated_op_does_not_enter_python():
    x, calls, results = torch.ones(2, 3, device="tenon"), [], []
    for profile in (None, lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None):
        torch.tenon.flush()
        sys.setprofile(profile)
        results.append((x.T * 2).sum([0], keepdim=True).add_(x[:, 1]).max(1).values)
        sys.setprofile(None)
    assert not calls and results[1].tolist() == [7]


def test_recording_leaks_nothing():
    def work():
        x = torch.ones(4, 4, device="tenon")
        for i in range(500):
            x = functional.layer_norm(x.T @ x * (i + 0.5) + torch.tensor(1.0), [4]).relu_()
        x.cpu()
        gc.collect()
        return sys.getallocatedblocks(), torch.tenon.memory_allocated()

    *_, before, after = (work() for _ in range(4))
    assert after[0] - before[0] < 250 and after[1] <= before[1]


def test_calls_that_look_alike_are_told_apart():
    def run(device):
        x, z = torch.arange(12.0).to(device), torch.tensor([1 + 2j, 3 - 4j]).to(device)
        square = x[:9].clone().view(3, 3)
        operands = x[:4], x[1:5], x[:8:2], x[:4].clone(), x.view(torch.int32)[:4], z.imag, z.conj().imag, z, z.conj()
        results = [own.clone() for own in (*operands, square, square.T, square.T.clone().T)]
        results += [x.long().pow(exponent) for exponent in (1, 1.0, 2, 2.0)]
        results += [1 / functional.pad(x, (0, 1), value=zero) for zero in (0.0, -0.0)]
        results += [torch.div(x, -5, rounding_mode=mode) for mode in (None, "floor", "trunc")]
        return results, [torch.cat([x[i : i + 1] for i in range(12)] * count) for count in (1, 2, 30)]

    agree(run)


def test_a_loop_that_reads_nothing_is_cut_into_few_programs(compiled):
    x = torch.zeros(3, device="tenon")
    for i in range(6000):
        x = (x + i % 7).clamp(max=1e6)
    assert x[0].item() == sum(i % 7 for i in range(6000)) and len(compiled) <= 5


def test_autocast_and_the_scaler():
    model, scaler = network().to("tenon"), torch.amp.GradScaler("tenon", init_scale=2.0**40)
    optimiser, before = torch.optim.SGD(model.parameters(), 0.1), model[5].weight.clone()
    for scale in (2.0**39, 8):
        with torch.autocast("tenon", torch.float16):
            hidden = model[:6](torch.randn(5, 3, 8, 8, device="tenon"))
            loss = model[6:](hidden).square().sum()
        assert (hidden.dtype, loss.dtype) == (torch.float16, torch.float32)
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        assert scaler.get_scale() == scale and torch.equal(model[5].weight, before) == (scale > 8)
        scaler.update(8.0)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers(kind):
    def run(device):
        layer = kind(3, 4, 2, bidirectional=True).to(device)
        y = layer(torch.randn(5, 2, 3).to(device))[0]
        return y, torch.autograd.grad(y.square().sum(), layer.parameters())

    agree(run)


def test_weight_norm():
    def run(device):
        layer = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 3)).to(device)
        return torch.autograd.grad(layer(torch.randn(1, 2, 5).to(device)).square().sum(), layer.parameters())

    agree(run)


def test_threads_share_the_device():
    def work(number):
        x = torch.full((8,), float(number), device="tenon", requires_grad=True)
        right[number] = all(torch.autograd.grad(x @ x * i, x)[0][0].item() == 2 * number * i for i in range(40))

    right = [False] * 4
    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(right)


# Attention.


@pytest.mark.parametrize("masking", ["none", "causal", "bool", "float", "learnt"])
def test_attention(masking):
    def run(device):
        q, k, v = (torch.randn(2, 40, heads, 16).to(device).requires_grad_() for heads in (4, 2, 2))
        sees = (torch.rand(2, 1, 40, 40) < 0.5).index_fill(2, torch.tensor(3), False)
        mask = {"bool": sees, "float": torch.randn(sees.shape).masked_fill(~sees, -math.inf)}.get(masking)
        learnt = [torch.randn(4, 40, 40).to(device).requires_grad_()] if masking == "learnt" else []
        heads = (x.transpose(1, 2) for x in (q, k, v))
        y = functional.scaled_dot_product_attention(
            *heads, *(learnt if mask is None else [mask.to(device)]), is_causal=masking == "causal", enable_gqa=True
        )
        return y, torch.autograd.grad(y.square().sum(), (q, k, v, *learnt))

    agree(run, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("is_interleaved", [True, False])
def test_attention_shares_heads_that_were_repeated(compiled, is_interleaved):
    """Only if each copy follows its original."""

    def repeat(x):
        return (x[:, :, None].expand(1, 3, 3, 9, 8) if is_interleaved else x[:, None].expand(1, 3, 3, 9, 8)).flatten(
            1, 2
        )

    def run(device):
        q, k, v = (torch.randn(1, heads, length, 8).to(device) for heads, length in [(9, 2), (3, 9), (3, 9)])
        return functional.scaled_dot_product_attention(q, repeat(k), repeat(v))

    agree(run)
    assert (b"tensor<1x3x3x2x9xf32>" in compiled[-1]) == is_interleaved


def test_attention_drops_the_same_weights_for_its_gradient():
    """Values that are the identity show which weights were kept."""
    torch.manual_seed(0)
    q, k = (torch.randn(2, 2, 64, 64, requires_grad=True) for _ in range(2))
    v = torch.eye(64).repeat(2, 2, 1, 1).requires_grad_()
    y = functional.scaled_dot_product_attention(*(x.to("tenon") for x in (q, k, v)), dropout_p=0.25).cpu()
    expected = ((q @ k.mT / 8).softmax(-1) * (y != 0) / 0.75) @ v
    assert (y == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    found, expected = ((own, torch.autograd.grad(own.square().sum(), (q, k, v))) for own in (y, expected))
    assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_function_transforms():
    def loss(x):
        return functional.scaled_dot_product_attention(x, x, x).sin().sum()

    agree(lambda device: torch.func.vmap(torch.func.grad(loss))(torch.randn(3, 2, 5, 4).to(device)))


@pytest.mark.skipif(os.environ.get("TENON_BACKEND", "cpu") == "cpu", reason="the CPU does not fuse the gradient")
def test_attention_stores_nothing_of_the_size_of_its_scores():
    run_alone("""
for mask, dropout in (None, 0), (torch.rand(512, 512).to("tenon") < 0.5, 0), (None, 0.1):
    q, k, v = (torch.randn(1, heads, 512, 16).to("tenon").requires_grad_() for heads in (8, 4, 4))
    y = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, dropout, mask is None, enable_gqa=True)
    y.sum().item()
    y.sum().backward()
    torch.tenon.synchronize()
assert torch.tenon.max_memory_allocated() < 8 * 512 * 512 * 4, torch.tenon.memory_stats()
""")


# Random numbers.


@pytest.mark.parametrize(
    ("fill", "mean", "deviation"),
    [
        (lambda x: x.uniform_(1, 3), 2, 3**-0.5),
        (lambda x: x.bfloat16().uniform_(), 0.5, 12**-0.5),
        (lambda x: x.normal_(1, 2), 1, 2),
        (lambda x: x.exponential_(2), 0.5, 0.5),
        (lambda x: x.bernoulli_(), 0.5, 0.5),
        (lambda x: torch.bernoulli(x.fill_(0.1)), 0.1, 0.3),
        (lambda x: x.random_(3, 6), 4, (2 / 3) ** 0.5),
        (lambda x: torch.distributions.Gamma(x.fill_(4), 1).sample(), 4, 2),
        (lambda x: torch.distributions.Gamma(x.fill_(0.64), 1).sample(), 0.64, 0.8),
        (lambda x: torch.distributions.Beta(x.fill_(2), x).sample(), 0.5, 20**-0.5),
        (lambda x: x.geometric_(0.5), 2, 2**0.5),
        (lambda x: functional.dropout(x.fill_(1), 0.2), 1, 0.5),
        (lambda x: torch.multinomial(x.new_tensor([1, 0, 1]), len(x), True), 1, 1),
        (lambda x: torch.multinomial(x.new_tensor([1, 0, 1]).expand(len(x), 3), 1), 1, 1),
        (lambda x: torch.randn_like(x) - torch.randn_like(x), 0, 2**0.5),
        (
            lambda x: (torch.randperm(len(x), device="tenon") - torch.arange(len(x), device="tenon")) / len(x),
            0,
            6**-0.5,
        ),
    ],
)
def test_distributions(fill, mean, deviation):
    torch.manual_seed(0)
    x = fill(torch.empty(20000, device="tenon")).cpu().double()
    assert x.mean() == pytest.approx(mean, abs=0.03 * deviation) and x.std() == pytest.approx(deviation, rel=0.04)


def test_seeds_states_and_generators():
    def draw(**options):
        return torch.rand(4, device="tenon", **options).tolist()

    torch.manual_seed(1)
    first, state, second = draw(), torch.tenon.get_rng_state(), draw()
    torch.tenon.set_rng_state(state)
    ours, hosts = (torch.Generator(device).manual_seed(2) for device in ("tenon", "cpu"))
    assert draw(generator=ours) == draw(generator=hosts) != draw(generator=ours)
    assert ours.device == torch.device("tenon:0") and isinstance(hosts, torch.Generator)
    assert draw() == second != first
    torch.manual_seed(1)
    assert draw() == first


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_drops_the_same_elements_again(is_reentrant):
    x = torch.ones(64, device="tenon", requires_grad=True)
    y = checkpoint(lambda x: functional.dropout(x).square(), x, use_reentrant=is_reentrant)
    y.sum().backward()
    assert torch.equal(x.grad, 2 * y) and 0 < y.count_nonzero() < 64


# Moving and saving.


def test_a_module_keeps_its_ties():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    model[1].weight = model[0].weight
    for device in ("tenon", "cpu"):
        model.to(device)
        assert model[1].weight is model[0].weight and model[0].weight.device.type == device


def test_saving_loading_and_copying_keep_values_and_aliases():
    x = torch.arange(12.0).view(3, 4).to("tenon").T * 2
    file = io.BytesIO()
    torch.save([x, x[1]], file)
    loads = [torch.load(io.BytesIO(file.getvalue()), map_location=place) for place in (None, "cpu")]
    for (whole, row), device in zip([*loads, copy.deepcopy([x, x[1]])], ["tenon", "cpu", "tenon"], strict=True):
        assert whole.device.type == device and whole.stride() == x.stride() and whole.tolist() == x.tolist()
        row.zero_()
        assert whole[1].tolist() == [0, 0, 0] != x[1].tolist()


def test_pickling():
    x = pickle.loads(pickle.dumps(torch.arange(3.0, device="tenon")[1:]))
    assert x.device.type == "tenon" and x.tolist() == [1, 2]


def test_a_loader_pins_memory_and_forks():
    torch.ones(1, device="tenon").item()
    loader = torch.utils.data.DataLoader(torch.arange(8.0), 4, num_workers=1, pin_memory=True)
    assert [x.to("tenon", non_blocking=True).sum().to("cpu", non_blocking=True).item() for x in loader] == [6, 22]


def test_compiling_on_the_device():
    function = torch.compile(lambda x: x.sin() * x, backend=tenon.torch.backend, fullgraph=True)
    agree(lambda device: function(torch.randn(4).to(device)))


# Memory.

LORA = """
torch.manual_seed(0)
frozen = [(torch.randn(512, 512) / 23).to("tenon") for _ in range(16)]
adapters = [(torch.randn(2, 512, 4) / 23).to("tenon").requires_grad_() for _ in frozen]
optimiser = torch.optim.AdamW(adapters, 1e-3)
for _ in range(3):
    x = torch.randn(8, 512).to("tenon")
    for w, (a, b) in zip(frozen, adapters):
        x = (x @ w + x @ a @ b.T).tanh()
    loss = x.square().mean()
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    print(loss.item())
print(int(torch.tenon.memory_stats()["spilled_bytes"] > 0))
"""


def test_weights_of_twice_the_limit_give_the_same_losses():
    *unlimited, spills = run_alone(LORA).split()
    assert spills == "0" and run_alone(LORA, TENON_MEMORY_LIMIT="8M").split() == [*unlimited, "1"]


def test_work_goes_on_after_running_out_of_memory():
    program = """
import pytest
kept = torch.arange(4.0).to("tenon")
kept.add_(1)
huge = torch.rand(1 << 24, device="tenon")
for _ in range(2):
    with pytest.raises(torch.OutOfMemoryError, match="TENON_MEMORY_LIMIT"):
        huge.cpu()
with pytest.raises(torch.OutOfMemoryError):
    torch.ones(1 << 24).to("tenon")
print(kept.mul_(2).tolist())
"""
    assert run_alone(program, TENON_MEMORY_LIMIT="8M", TENON_SPILL="off") == "[2.0, 4.0, 6.0, 8.0]\n"
