"""torch's own OpInfo entries that work on CUDA in f32: results, changed arguments and gradients, against torch's CPU.

This takes every 16th entry and a few samples of each. OPINFO_STEP=1 takes all entries, and OPINFO_SAMPLES more samples.
OPINFO_DTYPE names another type.
"""

import os
from pathlib import Path

import pytest

torch = pytest.importorskip("torch", minversion="2.10")
pytest.importorskip("expecttest")

import tenon.torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

tenon.torch.register_device()

DTYPE = getattr(torch, os.environ.get("OPINFO_DTYPE", "float32"))
ENTRIES = [op for op in op_db if DTYPE in op.supported_dtypes("cuda") and DTYPE in op.supported_dtypes("cpu")]
SAMPLES = int(os.environ.get("OPINFO_SAMPLES", "6"))
REFUSED = set((Path(__file__).parent / "refused_ops.txt").read_text().split())
TOLERANCE = {torch.bfloat16: 4e-2, torch.float16: 5e-3}.get(DTYPE, 2e-4)

# Only the types and shapes of these can be compared. test_device.py checks their distributions.
UNPREDICTABLE = [
    "bernoulli",
    "cauchy",
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "exponential",
    "geometric",
    "log_normal",
    "multinomial",
    "new_empty",
    "new_empty_strided",
    "nn.functional.alpha_dropout",
    "nn.functional.dropout",
    "nn.functional.dropout2d",
    "nn.functional.dropout3d",
    "nn.functional.feature_alpha_dropout.with_train",
    "nn.functional.rrelu",
    "normal",
    "normal.in_place",
    "normal.number_mean",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "uniform",
    "resize_",
    "resize_as_",
    "pca_lowrank",
    "svd_lowrank",
]


def recomposed(u, s, vh):
    k = s.shape[-1]
    return s, u[..., :k] * s.unsqueeze(-2) @ vh[..., :k, :]


def power_sums(values):
    """They decide the values, whatever their order."""
    return [(values**power).sum(-1) for power in range(1, values.shape[-1] + 1)]


# These have many right answers. What is compared is the same for all of them.
INVARIANTS = {
    "linalg.eigh": lambda result, _: recomposed(result[1], result[0], result[1].mH),
    "linalg.svd": lambda result, _: recomposed(*result),
    "svd": lambda result, _: recomposed(result[0], result[1], result[2].mH),
    "linalg.eig": lambda result, _: (power_sums(result[0]), result[1] * result[0].unsqueeze(-2) @ result[1].inverse()),
    "linalg.eigvals": lambda result, _: power_sums(result),
    "mode": lambda result, _: result[0],
    "topk": lambda result, _: result[0],
    "kthvalue": lambda result, _: result[0],
    "sort": lambda result, kwargs: result if kwargs.get("stable") else result[0],
}
# In inference these give empty statistics on the CPU, and the running ones on CUDA.
INVARIANTS |= dict.fromkeys(["native_batch_norm", "_native_batch_norm_legit"], lambda result, _: result[0])


def move(x, device, dtype):
    """With the whole of its storage, so that strides and offsets stay."""
    if isinstance(x, torch.device) or isinstance(x, str) and x == "cpu":
        return device
    if not isinstance(x, torch.Tensor):
        return x
    if x.layout != torch.strided:
        return x.to(device)
    whole = x.detach().as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0)
    whole = whole.to(device, dtype if x.dtype == DTYPE else x.dtype, copy=True)
    return whole.as_strided(x.shape, x.stride(), x.storage_offset()).detach().requires_grad_(x.requires_grad)


def run(entry, sample, device, dtype=DTYPE):
    """Every tensor and number that comes of it, in one list."""
    given = (sample.input, *sample.args), sample.kwargs
    args, kwargs = tree_map(lambda x: move(x, device, dtype), given, is_leaf=lambda x: isinstance(x, torch.Size))
    if entry.name == "tensor_split":  # whose indices stay on the host
        args = args[0], *sample.args
    if entry.name == "linalg.lstsq":  # the only driver that CUDA has
        args, kwargs = args[:2], {"driver": "gels"}
    inputs = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    found = tree_leaves(INVARIANTS.get(entry.full_name, lambda result, _: result)(entry(*args, **kwargs), kwargs))
    outputs = [x for x in found if isinstance(x, torch.Tensor) and x.requires_grad]
    if outputs and any(x.requires_grad for x in inputs):
        weights = [torch.arange(x.numel()).view(x.shape).cos().to(DTYPE).to(x.device, x.dtype) for x in outputs]
        found += torch.autograd.grad(outputs, [x for x in inputs if x.requires_grad], weights, allow_unused=True)
    return [x.detach().cpu().to_dense() if isinstance(x, torch.Tensor) else x for x in found + inputs]


def assert_close(found, expected, precise):
    """Where rounding is magnified, it is enough to be about as near as torch to what `precise` finds in f64."""
    if not (expected.is_floating_point() or expected.is_complex()) or expected.numel() == 0:
        return torch.testing.assert_close(found, expected)
    scale = expected.abs().nan_to_num(0, 0).max().clamp(1, 100).item()
    limits = {"rtol": TOLERANCE, "atol": TOLERANCE * scale / 4, "equal_nan": True}
    if not torch.allclose(found, expected, **limits):
        truth = precise()
        limits["atol"] += 4 * (expected - truth).abs().nan_to_num(0, 0).max().item()
        torch.testing.assert_close(found.to(truth.dtype), truth, **limits)


def check_sample(entry, sample):
    dropout = sample.args[9] if entry.name.endswith("multi_head_attention_forward") else sample.kwargs.get("dropout_p")
    expected, wide = run(entry, sample, "cpu"), torch.promote_types(DTYPE, torch.float64)
    for i, (a, b) in enumerate(zip(run(entry, sample, "tenon"), expected, strict=True)):
        if not isinstance(b, torch.Tensor):
            assert a == b or a == pytest.approx(b, nan_ok=True)
            continue
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if entry.full_name not in UNPREDICTABLE and not dropout:
            assert_close(a, b, lambda i=i: run(entry, sample, "cpu", wide)[i])


def check(entry):
    differentiates = entry.supports_autograd and DTYPE in entry.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    samples = list(entry.sample_inputs("cpu", DTYPE, requires_grad=differentiates))
    for number in sorted({i * (len(samples) - 1) // (SAMPLES - 1) for i in range(SAMPLES)}) if samples else ():
        try:
            check_sample(entry, samples[number])
        except Exception as error:
            error.add_note(f"in sample {number}, {samples[number].summary()}")
            raise


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("entry", ENTRIES[:: int(os.environ.get("OPINFO_STEP", "16"))], ids=lambda op: op.full_name)
def test_entry(entry):
    if entry.name.startswith("jiterator"):
        pytest.xfail("it compiles CUDA source")
    try:
        check(entry)
    except NotImplementedError as refusal:
        if entry.full_name not in REFUSED:
            raise
        pytest.xfail(str(refusal))
