"""Whole PyTorch models on Tenon, against Inductor and eager PyTorch. Weights are random, so nothing is downloaded.

    PYTHONPATH=python python bench/torch_models.py                                     # all models, on a GPU
    PYTHONPATH=python python bench/torch_models.py --only bert --modes eager,tenon
    PYTHONPATH=python python bench/torch_models.py --device cpu --tiny                 # a check with no GPU

Each model and mode runs in a process of its own, with empty caches, so the first step is a cold one. The modes are
`eager`, `inductor`, `tenon` (the back end of torch.compile) and `device` (the device "tenon", with no torch.compile).
The host's time is that until a step returns, without the wait for its result. The difference is that of the first
step's result from eager PyTorch's, relative to its size.

With `--jobs`, several processes compile at once. All others are stopped while one is timed, and a first step does not
count the time for which it was stopped.
"""

import argparse
import contextlib
import json
import os
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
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
        model = model.cpu().to(self.device) if self.mode == "device" else model
        torch.cuda.empty_cache()
        return model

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
MODES = ("inductor", "tenon", "device", "eager")  # from the slowest to start
PEERS = {"tenon": "inductor", "device": "eager"}
WARM_STEPS = 3

Figures = dict[str, Any]


def time_step(step: Step) -> tuple[float, float, Tensor]:
    """The host's seconds, those until one of its numbers has reached the host, and its result."""
    start = time.monotonic()
    result = step()
    returned = time.monotonic()
    result.flatten()[0].item()
    return returned - start, time.monotonic() - start, result


def measure(name: str, setup: Setup, step_count: int) -> None:
    """A contender's side. It reports its first step, waits for its turn, and reports the rest."""
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # for whatever the libraries print
    if setup.mode == "device":
        tenon.torch.register_device()
    torch.manual_seed(0)
    step, start = MODELS[name](setup), time.monotonic()
    _, seconds, result = time_step(step)
    first = {"start": start, "end": start + seconds, "result": result.cpu().flatten()[:4096].float().tolist()}
    for _ in range(WARM_STEPS):
        time_step(step)
    print(json.dumps(first), file=reports)
    input()
    host, whole = zip(*[time_step(step)[:2] for _ in range(WARM_STEPS + step_count)][WARM_STEPS:], strict=True)
    print(json.dumps({"host": statistics.median(host), "warm": statistics.median(whole)}), file=reports)


class Contender:
    """A process that measures one model in one mode. Its compilers are in its process group."""

    def __init__(self, name: str, mode: str, folder: Path) -> None:
        self.name, self.mode, self.log = name, mode, folder / f"{name}.{mode}.log"
        variables = "TENON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"
        caches = {variable: f"{folder}/{name}.{mode}.{variable}" for variable in variables}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, *sys.argv, "--one", name, mode],
                env=os.environ | caches,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                process_group=0,
            )

    def fileno(self) -> int:
        assert self.process.stdout
        return self.process.stdout.fileno()

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def read(self, deadline: float) -> Figures | None:
        """None if it has failed, or is out of time."""
        assert self.process.stdout
        is_ready = select.select([self], [], [], max(deadline - time.monotonic(), 0))[0]
        return json.loads(self.process.stdout.readline() or "null") if is_ready else None

    def take_turn(self, others: list["Contender"], stops: list[tuple[float, float]], deadline: float) -> Figures | None:
        assert self.process.stdin
        if (first := self.read(deadline)) is None:
            return None
        stopped = sum(max(min(end, first["end"]) - max(start, first["start"]), 0) for start, end in stops)
        start = time.monotonic()
        for other in others:
            other.send_signal(signal.SIGSTOP)
        print(file=self.process.stdin, flush=True)
        rest = self.read(deadline)
        for other in others:
            other.send_signal(signal.SIGCONT)
        stops.append((start, time.monotonic()))
        return rest and rest | {"cold": first["end"] - first["start"] - stopped, "result": first["result"]}


def measure_all(waiting: list[tuple[str, str]], jobs: int, deadline: float) -> Iterator[tuple[str, str, Figures]]:
    started: list[Contender] = []
    running: list[Contender] = []
    stops: list[tuple[float, float]] = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            while (waiting or running) and time.monotonic() < deadline:
                while waiting and len(running) < jobs:
                    started.append(Contender(*waiting.pop(0), Path(folder)))
                    running.append(started[-1])
                for own in select.select(running, [], [], 1)[0]:
                    running.remove(own)
                    if figures := own.take_turn(running, stops, deadline):
                        yield own.name, own.mode, figures
                    else:
                        print(f"{own.name} failed in the mode {own.mode}:\n{own.log.read_text()[-2500:]}", flush=True)
            for name, mode in [(own.name, own.mode) for own in running] + waiting:
                print(f"{name} ran out of time in the mode {mode}", flush=True)
        finally:
            for own in started:
                own.send_signal(signal.SIGKILL)


def compare(runs: dict[tuple[str, str], Figures]) -> None:
    print(f"\n{'model':8} {'mode':9} {'against':9} {'first step':>10} {'step':>6} {'difference':>11}")
    for ours, peer in PEERS.items():
        speeds = []
        for name in [name for name in MODELS if (name, ours) in runs and (name, peer) in runs]:
            own, theirs = runs[name, ours], runs[name, peer]
            found, expected = (torch.tensor(x["result"]) for x in (own, runs.get((name, "eager"), theirs)))
            cold, warm = (theirs[which] / own[which] for which in ("cold", "warm"))
            difference = (found - expected).norm() / expected.norm()
            print(f"{name:8} {ours:9} {peer:9} {cold:10.2f} {warm:6.2f} {difference:11.1e}")
            speeds.append(warm)
        if speeds:
            mean, median = statistics.geometric_mean(speeds), statistics.median(speeds)
            print(f"{ours} has {mean:.2f} times the speed of {peer} over {len(speeds)} models (median {median:.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default=",".join(MODELS), help="models, separated by commas")
    parser.add_argument("--modes", default=",".join(MODES))
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--tiny", action="store_true", help="small models, to check that everything runs")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=1, help="how many processes compile at once")
    parser.add_argument("--seconds", type=float, default=7200, help="after which what has not finished is ended")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        name, mode = options.one
        measure(name, Setup(mode, options.device, options.tiny), options.steps)
        return

    waiting = [(name, mode) for mode in options.modes.split(",") for name in options.only.split(",")]
    runs: dict[tuple[str, str], Figures] = {}
    print(f"{'model':8} {'mode':9} {'first step, s':>14} {'step, ms':>10} {'host, ms':>10}", flush=True)
    for name, mode, run in measure_all(waiting, options.jobs, time.monotonic() + options.seconds):
        runs[name, mode] = run
        print(f"{name:8} {mode:9} {run['cold']:14.2f} {1e3 * run['warm']:10.2f} {1e3 * run['host']:10.2f}", flush=True)
    compare(runs)


if __name__ == "__main__":
    main()
