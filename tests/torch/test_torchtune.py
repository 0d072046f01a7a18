"""torchtune's single-device LoRA recipe, unchanged, on a small Llama with random weights: on Tenon and without it."""

import json
import os
import random
import re
import runpy
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

os.environ["HF_DATASETS_OFFLINE"] = "1"  # the data is a local file
pytest.importorskip("torchtune")

import sentencepiece
import tenon.torch
import torch
import torchtune.training
from torch.utils._python_dispatch import TorchDispatchMode
from torchtune.models import convert_weights, llama2

RECIPES = Path(torchtune.__file__).parents[1] / "recipes"
MODEL = {"vocab_size": 48, "num_layers": 2, "num_heads": 4, "num_kv_heads": 2, "embed_dim": 64, "max_seq_len": 64}
STEPS, BATCH = 12, 4


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A folder with a checkpoint, a data set and a tokenizer."""
    folder = tmp_path_factory.mktemp("inputs")
    torch.manual_seed(0)
    (folder / "base").mkdir()
    torch.save(convert_weights.tune_to_meta(llama2.llama2(**MODEL).state_dict()), folder / "base/weights.pth")
    words = [
        "a",
        "mortise",
        "holds",
        "the",
        "tenon",
        "and",
        "joins",
        "two",
        "pieces",
        "of",
        "wood",
        "with",
        "very",
        "little",
        "glue",
    ]
    lengths = random.Random(0).choices(range(5, len(words)), k=STEPS * BATCH)
    texts = [" ".join(words[:length]) for length in lengths]
    (folder / "texts.json").write_text(json.dumps([{"text": text} for text in texts]))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix=folder / "tokens", vocab_size=48, model_type="bpe", minloglevel=2
    )
    return folder


def run_recipe(inputs, outputs, dtype, monkeypatch, changes=()):
    """The losses that it logs, with torchtune's own settings for Llama 2 but for these."""
    settings = {
        "device": "cpu",
        "dtype": dtype,
        "seed": 1,
        "output_dir": outputs,
        "model._component_": "torchtune.models.llama2.lora_llama2",
        **{f"model.{name}": value for name, value in MODEL.items()},
        "checkpointer._component_": "torchtune.training.FullModelMetaCheckpointer",
        "checkpointer.checkpoint_dir": inputs / "base",
        "checkpointer.checkpoint_files": "[weights.pth]",
        "tokenizer.path": inputs / "tokens.model",
        "dataset._component_": "torchtune.datasets.text_completion_dataset",
        "dataset.source": "json",
        "dataset.data_files": inputs / "texts.json",
        "dataset.cache_dir": inputs / "cache",
        "batch_size": BATCH,
        "gradient_accumulation_steps": 1,
        "optimizer.lr": 1e-2,
        "lr_scheduler.num_warmup_steps": 0,
        **dict(changes),
    }
    config = RECIPES / "configs/llama2/7B_lora_single_device.yaml"
    monkeypatch.setattr(sys, "argv", ["tune", "--config", str(config), *(f"{k}={v}" for k, v in settings.items())])
    with pytest.raises(SystemExit) as ending:
        runpy.run_path(str(RECIPES / "lora_finetune_single_device.py"), run_name="__main__")
    assert not ending.value.code
    [log] = (outputs / "logs").glob("log_*.txt")
    return [float(loss) for loss in re.findall(r"loss:(\S+)", log.read_text())]


class ProductCounter(TorchDispatchMode):
    """Counts the products that reach the bottom of the dispatcher, without Tenon's help."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        name = op.overloadpacket.__name__
        self.counts[name] += bool(re.search(r"(mm|mv|dot)_?$|matmul|linear", name))
        return op(*arguments, **options or {})


@pytest.mark.parametrize(("dtype", "tolerance"), [("fp32", 1e-5), ("bf16", 2**-8)])
def test_lora_gives_the_same_losses(inputs, tmp_path, monkeypatch, dtype, tolerance):
    before = Counter(tenon.torch.call_counts())
    with ProductCounter() as products:
        expected = run_recipe(inputs, tmp_path / "stock", dtype, monkeypatch)
    tenon.torch.enable()
    try:
        found = run_recipe(inputs, tmp_path / "tenon", dtype, monkeypatch)
    finally:
        tenon.torch.disable()
    print(f"{+products.counts}; losses {expected} without Tenon and {found} with it")
    assert Counter(tenon.torch.call_counts()) - before == products.counts
    assert products.counts.total() > STEPS * 3 * 7 * MODEL["num_layers"]
    assert len(expected) == STEPS and expected[-1] < 0.8 * expected[0]
    assert found == pytest.approx(expected, rel=tolerance)


@pytest.mark.skipif(not hasattr(torch._C, "_acc"), reason="the device needs PyTorch 2.10")
@pytest.mark.parametrize(("dtype", "tolerance"), [("fp32", 1e-5), ("bf16", 2**-8)])
def test_packed_samples_give_the_same_losses_on_the_device(inputs, tmp_path, monkeypatch, dtype, tolerance):
    """The adapters start from the CPU's random numbers on both sides."""

    def initialise_on_the_cpu(x, **options):
        with torch._C.DisableTorchFunction():  # the mode that sets the default device would come back here
            return x if x.is_meta else x.detach().copy_(initialise(torch.empty_like(x, device="cpu"), **options))

    initialise = torch.nn.init.kaiming_uniform_
    monkeypatch.setattr(torch.nn.init, "kaiming_uniform_", initialise_on_the_cpu)
    tenon.torch.register_device()
    monkeypatch.setattr(torchtune.training, "get_memory_stats", lambda device: defaultdict(float))
    monkeypatch.setattr(torchtune.training.precision, "verify_bf16_support", torch.tenon.is_bf16_supported)
    changes = {"dataset.packed": True, "tokenizer.max_seq_len": 32, "model.lora_dropout": 0}
    expected, found = (
        run_recipe(inputs, tmp_path / device, dtype, monkeypatch, changes | {"device": device})
        for device in ("cpu", "tenon")
    )
    print(f"losses {expected} on the CPU and {found} on Tenon")
    assert len(expected) > 4 and expected[-1] < 0.9 * expected[0]
    assert found == pytest.approx(expected, rel=tolerance)
