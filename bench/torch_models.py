"""Whole PyTorch models on Tenon, against Inductor and eager PyTorch. Weights are random, so nothing is downloaded.

    PYTHONPATH=python python bench/torch_models.py                                     # all models, on a GPU
    PYTHONPATH=python python bench/torch_models.py --only bert --modes eager,tenon
    PYTHONPATH=python python bench/torch_models.py --device cpu --tiny                 # a check with no GPU

Each model and mode runs in a process of its own, with empty caches, so the first step is a cold one. The modes are
`eager`, `inductor`, `tenon` (the back end of torch.compile) and `device` (the device "tenon", with no torch.compile).
The difference is that of the first step's result from the first mode's, relative to its size.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import tenon.torch
import torch
from torch import Tensor, nn

Step = Callable[[], Tensor]


class Setup:
    """Where a model runs, and how. Weights are drawn on `home`, so that every mode has the same ones."""

    def __init__(self, mode: str, home: str, is_tiny: bool) -> None:
        self.mode, self.home, self.is_tiny = mode, home, is_tiny
        self.device = "tenon" if mode == "device" else home
        self.dtype = torch.float32 if home == "cpu" else torch.bfloat16

    def compile(self, function: Any) -> Any:
        backend = {"inductor": "inductor", "tenon": tenon.torch.backend}.get(self.mode)
        return torch.compile(function, backend=backend) if backend else function

    def build(self, create: Callable[[], Any]) -> Any:
        with torch.device(self.home):
            model = create().to(self.dtype)
        return model.cpu().to(self.device) if self.mode == "device" else model

    def floats(self, *shape: int) -> Tensor:
        return torch.randn(shape).to(self.device, self.dtype)

    def integers(self, bound: int, *shape: int) -> Tensor:
        return torch.randint(bound, shape).to(self.device)

    def inference(self, function: Any, *inputs: Any) -> Step:
        compiled = self.compile(function)
        return torch.no_grad()(lambda: compiled(*inputs))  # type: ignore[no-any-return]

    def training(self, loss_of: Any, optimiser: Any) -> Step:
        compiled = self.compile(loss_of)

        def step() -> Tensor:
            loss = compiled()
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            return loss.detach()

        return step


def create_llama(setup: Setup) -> Any:
    """Llama 3.2 1B."""
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = (1000, 64, 128, 2, 4, 2) if setup.is_tiny else (128256, 2048, 8192, 16, 32, 8)
    names = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
    config = LlamaConfig(**dict(zip(names.split(), sizes, strict=True)), tie_word_embeddings=True)
    return setup.build(lambda: LlamaForCausalLM(config))


class Adapted(nn.Module):
    """A frozen layer with a LoRA adapter of rank 16."""

    def __init__(self, layer: Any, setup: Setup) -> None:
        super().__init__()
        self.layer = layer
        self.down, self.up = (
            nn.Parameter(setup.floats(*shape) / 50) for shape in [(layer.in_features, 16), (16, layer.out_features)]
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x) + x @ self.down @ self.up


def lora(setup: Setup) -> Step:
    model = create_llama(setup).requires_grad_(False)
    for layer in model.model.layers:
        for name in ("q_proj", "v_proj", "o_proj"):
            setattr(layer.self_attn, name, Adapted(getattr(layer.self_attn, name), setup))
    tokens = setup.integers(1000, 2, 48) if setup.is_tiny else setup.integers(128256, 4, 1024)
    optimiser = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], 1e-4, fused=True)
    return setup.training(lambda: model(tokens, labels=tokens, use_cache=False).loss, optimiser)


def decode(setup: Setup) -> Step:
    """One token, with a static cache of 1,024."""
    from transformers import StaticCache

    model, prompt = create_llama(setup).eval(), setup.integers(1000, 1, 8)
    cache = StaticCache(config=model.config, max_cache_len=1024)
    with torch.no_grad():
        model(prompt, past_key_values=cache, cache_position=torch.arange(8, device=setup.device))
    position = torch.tensor([7], device=setup.device)

    def advance(token: Tensor, position: Tensor) -> Tensor:
        return model(token, past_key_values=cache, cache_position=position.add_(1)).logits

    return setup.inference(advance, prompt[:, :1].clone(), position)


def bert(setup: Setup) -> Step:
    from transformers import BertConfig, BertModel

    model = setup.build(lambda: BertModel(BertConfig(num_hidden_layers=1 if setup.is_tiny else 12))).eval()
    tokens = setup.integers(30000, 2, 40) if setup.is_tiny else setup.integers(30000, 32, 128)
    return setup.inference(lambda tokens: model(tokens).last_hidden_state, tokens)


def whisper(setup: Setup) -> Step:
    """whisper-small, on 30 seconds and 64 tokens."""
    from transformers import WhisperConfig, WhisperModel

    layers, heads, width, frames = (1, 2, 64, 50) if setup.is_tiny else (12, 12, 768, 1500)
    sizes = {"layers": layers, "attention_heads": heads, "ffn_dim": 4 * width}
    config = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    model = setup.build(
        lambda: WhisperModel(WhisperConfig(d_model=width, max_source_positions=frames, **config))
    ).eval()

    def transcribe(audio: Tensor, tokens: Tensor) -> Tensor:
        return model(audio, decoder_input_ids=tokens, use_cache=False).last_hidden_state

    return setup.inference(transcribe, setup.floats(4, 80, 2 * frames), setup.integers(50000, 4, 64))


def resnet(setup: Setup) -> Step:
    """Training ResNet-50, with channels last."""
    from torchvision.models import resnet18, resnet50

    count, side = (4, 32) if setup.is_tiny else (64, 224)
    model = setup.build(resnet18 if setup.is_tiny else resnet50).to(memory_format=torch.channels_last)
    images, labels = setup.floats(count, side, side, 3).permute(0, 3, 1, 2), setup.integers(1000, count)
    optimiser = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    return setup.training(lambda: nn.functional.cross_entropy(model(images).float(), labels), optimiser)


def unet(setup: Setup) -> Step:
    """That of Stable Diffusion 1.5, on a guided pair of 512 x 512 pictures."""
    from diffusers import UNet2DConditionModel

    widths, side = ((32, 32, 64, 64), 8) if setup.is_tiny else ((320, 640, 1280, 1280), 64)
    model = setup.build(lambda: UNet2DConditionModel(block_out_channels=widths, cross_attention_dim=768)).eval()
    inputs = setup.floats(2, 4, side, side), setup.integers(1000, 2), setup.floats(2, 77, 768)
    return setup.inference(lambda *inputs: model(*inputs).sample, *inputs)


MODELS = {model.__name__: model for model in (lora, decode, bert, whisper, resnet, unet)}


def measure(name: str, setup: Setup, step_count: int) -> dict[str, Any]:
    """A step ends when one of its numbers has reached the host."""
    if setup.mode == "device":
        tenon.torch.register_device()
    torch.manual_seed(0)
    step, seconds, first = MODELS[name](setup), [], None
    for _ in range(4 + step_count):
        start = time.perf_counter()
        result = step()
        result.flatten()[0].item()
        seconds.append(time.perf_counter() - start)
        first = first or result.cpu().flatten()[:4096].float().tolist()
    return {"cold": seconds[0], "warm": statistics.median(seconds[4:]), "result": first}


def measure_apart(name: str, mode: str) -> dict[str, Any] | None:
    with tempfile.TemporaryDirectory() as folder:
        caches = {
            name: f"{folder}/{name}" for name in ("TENON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
        }
        command = [sys.executable, *sys.argv, "--one", name, mode]
        done = subprocess.run(command, env=os.environ | caches, capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"{name} failed in the mode {mode}:\n{done.stderr[-2500:]}", flush=True)
    return None if done.returncode else json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default=",".join(MODELS), help="models, separated by commas")
    parser.add_argument("--modes", default="eager,inductor,tenon,device")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--tiny", action="store_true", help="small models, to check that everything runs")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        name, mode = options.one
        print(json.dumps(measure(name, Setup(mode, options.device, options.tiny), options.steps)))
        return

    speeds: dict[tuple[str, str], list[float]] = {("tenon", "inductor"): [], ("device", "eager"): []}
    print(f"{'model':8} {'mode':9} {'first step, s':>14} {'step, ms':>10} {'difference':>11}", flush=True)
    for name in options.only.split(","):
        runs: dict[str, Any] = {}
        for mode in options.modes.split(","):
            if run := measure_apart(name, mode):
                runs[mode] = run
                found, expected = (torch.tensor(own["result"]) for own in (run, next(iter(runs.values()))))
                difference = (found - expected).norm() / expected.norm()
                print(f"{name:8} {mode:9} {run['cold']:14.2f} {1e3 * run['warm']:10.2f} {difference:11.1e}", flush=True)
        for (ours, peer), ratios in speeds.items():
            ratios += [runs[peer]["warm"] / runs[ours]["warm"]] if ours in runs and peer in runs else []
    for (ours, peer), ratios in speeds.items():
        if ratios:
            print(
                f"{ours} has {statistics.geometric_mean(ratios):.2f} times the speed of {peer}, over {len(ratios)} models"
            )


if __name__ == "__main__":
    main()
