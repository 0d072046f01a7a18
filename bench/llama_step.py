"""An eager Llama training step with Tenon's products against stock PyTorch's, in one process.

    PYTHONPATH=python python bench/llama_step.py                                         # Llama 3.2 1B in bf16
    PYTHONPATH=python python bench/llama_step.py --device cpu --model tiny --length 64   # a check with no GPU

A step is the forward pass, the loss, the backward pass and AdamW, on random weights and tokens. The two sides take
turns, and the speed is stock's median time over Tenon's. `--products` then times each product of the step by itself.
"""

import argparse
import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tenon.torch
import torch
from torch import Tensor
from torch.nn import functional


class Model(NamedTuple):
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int


MODELS = {
    "tiny": Model(2, 128, 352, 4, 2, 1000),
    "1b": Model(16, 2048, 8192, 32, 8, 128256),
    "3b": Model(28, 3072, 8192, 24, 8, 128256),
}
Weights = dict[str, Tensor]


def create_weights(model: Model, **placement: Any) -> list[Weights]:
    """Those of each layer, and last the embedding, which is also the output's matrix, with the final norm."""
    width, kv_width = model.width, model.width // model.heads * model.kv_heads
    layer = {
        "attention_norm": (width,),
        "query": (width, width),
        "key": (kv_width, width),
        "value": (kv_width, width),
        "output": (width, width),
        "mlp_norm": (width,),
        "gate": (model.hidden, width),
        "up": (model.hidden, width),
        "down": (width, model.hidden),
    }

    def create(shape: tuple[int, ...]) -> Tensor:
        values = torch.ones(shape, **placement) if len(shape) == 1 else 0.02 * torch.randn(shape, **placement)
        return values.requires_grad_()

    groups = [layer] * model.layers + [{"embedding": (model.vocabulary, width), "norm": (width,)}]
    return [{name: create(shape) for name, shape in group.items()} for group in groups]


def compute_loss(model: Model, weights: list[Weights], tokens: Tensor) -> Tensor:
    *layers, ends = weights
    x = functional.embedding(tokens[:, :-1], ends["embedding"])
    depth = model.width // model.heads
    frequencies = 500000 ** (-torch.arange(0, depth, 2, device=x.device) / depth)
    angles = torch.arange(x.shape[1], device=x.device)[:, None] * frequencies
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)

    def normalise(x: Tensor, scale: Tensor) -> Tensor:
        return functional.rms_norm(x, scale.shape, scale, 1e-5)

    def rotate(x: Tensor) -> Tensor:
        first, second = x.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)

    for w in layers:
        h = normalise(x, w["attention_norm"])
        q, k, v = (
            functional.linear(h, w[n]).unflatten(-1, (-1, depth)).transpose(1, 2) for n in ("query", "key", "value")
        )
        h = functional.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True, enable_gqa=True)
        x = x + functional.linear(h.transpose(1, 2).flatten(2), w["output"])
        h = normalise(x, w["mlp_norm"])
        h = functional.silu(functional.linear(h, w["gate"])) * functional.linear(h, w["up"])
        x = x + functional.linear(h, w["down"])
    logits = functional.linear(normalise(x, ends["norm"]), ends["embedding"])
    return functional.cross_entropy(logits.flatten(0, 1).float(), tokens[:, 1:].flatten())


@contextlib.contextmanager
def products_by(side: str) -> Iterator[None]:
    if side == "tenon":
        tenon.torch.enable()
    yield
    tenon.torch.disable()


def race(work: Callable[[], Any], device: str, rounds: int, repeats: int) -> dict[str, tuple[float, float]]:
    """By side, the median seconds until a call of `work` has returned, and until the device has finished it too."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    samples: dict[str, list[tuple[float, float]]] = {"stock": [], "tenon": []}
    for _ in range(rounds):
        for side, own in samples.items():
            with products_by(side):
                work()
                wait()
                start = time.perf_counter()
                for _ in range(repeats):
                    work()
                returned = time.perf_counter()
                wait()
                own.append(((returned - start) / repeats, (time.perf_counter() - start) / repeats))
    return {
        side: (statistics.median(s[0] for s in own), statistics.median(s[1] for s in own))
        for side, own in samples.items()
    }


def report(title: str, times: dict[str, tuple[float, float]], unit: str) -> None:
    scale = {"ms": 1e3, "us": 1e6}[unit]
    sides = (f"{side} {scale * total:8.1f} {unit} (host {scale * host:7.1f})" for side, (host, total) in times.items())
    print(f"{title:<36}", *sides, f"speed {times['stock'][1] / times['tenon'][1]:.3f}", sep="  ", flush=True)


def race_products(weights: list[Weights], token_count: int, device: str, rounds: int) -> None:
    """The three products of each shape of linear layer."""
    matrices = {w.shape: w.detach() for group in weights for w in group.values() if w.dim() == 2}
    for (outputs, inputs), w in matrices.items():
        x, dy = (torch.randn(token_count, side, dtype=w.dtype, device=device) for side in (inputs, outputs))
        for name, a, b in (("forward", x, w.T), ("input gradient", dy, w), ("weight gradient", dy.T, x)):
            report(f"{inputs} to {outputs}, {name}", race(functools.partial(torch.mm, a, b), device, rounds, 10), "us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    parser.add_argument("--model", choices=MODELS, default="1b")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--products", action="store_true")
    options = parser.parse_args()
    model, device, dtype = MODELS[options.model], options.device, getattr(torch, options.dtype)
    hardware = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    print(f"{model}, {options.batch} x {options.length} tokens, {options.dtype}, torch {torch.__version__}, {hardware}")

    torch.manual_seed(0)
    weights = create_weights(model, dtype=dtype, device=device)
    parameters = [w for group in weights for w in group.values()]
    tokens = torch.randint(model.vocabulary, (options.batch, options.length + 1), device=device)

    losses, gradients = {}, {}
    for side in ("stock", "tenon"):
        with products_by(side):
            loss = compute_loss(model, weights, tokens)
            losses[side], gradients[side] = loss.item(), torch.autograd.grad(loss, parameters)
    pairs = zip(gradients.pop("stock"), gradients.pop("tenon"), strict=True)
    difference = torch.stack([(a - b).float().norm() / a.float().norm() for a, b in pairs]).max().item()
    product_count = sum(tenon.torch.call_counts().values())
    print(f"losses {losses}; the gradients differ by at most {difference:.2g}; Tenon ran {product_count} products")
    if product_count < 3 * (7 * model.layers + 1) or not difference < 16 * torch.finfo(dtype).eps + 1e-4:
        raise SystemExit("Tenon did not run every product, or its gradients are wrong")

    optimiser = torch.optim.AdamW(parameters, lr=1e-5, fused=True)

    def step() -> None:
        compute_loss(model, weights, tokens).backward()
        optimiser.step()
        optimiser.zero_grad()

    report("training step", race(step, device, options.rounds, 3), "ms")
    small = torch.ones(16, 16, dtype=dtype, device=device)
    report("16 x 16 mm", race(lambda: torch.mm(small, small), device, options.rounds, 500), "us")
    if options.products:
        race_products(weights, options.batch * options.length, device, options.rounds)


if __name__ == "__main__":
    main()
