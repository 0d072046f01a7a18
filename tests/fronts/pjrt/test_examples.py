"""Runs each example as a user would. With --check, an example fails by itself if its results are not XLA's.

The tests marked `models` download weights and need examples/requirements.txt, so only `make test-full` runs them.
"""

import os
import re
import subprocess
import sys
from importlib import resources

import pytest
from project import ROOT

NO_DOWNLOAD = "Cannot download"


def start(example, *arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python"), "JAX_PLATFORMS": "tenon,cpu"} | variables
    command = [sys.executable, ROOT / "examples" / f"{example}.py", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1200, check=False)


def run(example, *arguments):
    """The output of an example that ends well."""
    done = start(example, *arguments)
    for line in (done.stdout + done.stderr).splitlines():
        if line.startswith(NO_DOWNLOAD):
            pytest.skip(line)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Ran on Tenon" in done.stdout
    return done.stdout


def check(example, *arguments):
    """The output of an example that agrees with XLA."""
    output = run(example, "--check", *arguments)
    assert "Ran on XLA" in output
    return output


def numbers(pattern, text):
    return [float(number) for number in re.findall(pattern, text)]


def test_the_demo_refuses_another_platform():
    done = start("fill_mask", JAX_PLATFORMS="cpu")
    assert done.returncode != 0
    assert "JAX's platform is cpu, not tenon" in done.stderr


def test_the_demo_trains_a_model_when_it_cannot_download_one(tmp_path):
    done = start("fill_mask", "--check", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(NO_DOWNLOAD)
    losses = numbers(r"loss ([\d.]+)", done.stdout)
    assert losses[-1] < losses[0] / 10


@pytest.mark.models
def test_bert_fills_a_mask():
    assert "The capital of France is paris." in check("fill_mask")


@pytest.mark.models
def test_minilm_pairs_sentences_by_meaning():
    sentences = ["A dog barks.", "Share prices fell sharply today.", "The puppy is noisy.", "The stock market crashed."]
    nearest = re.findall(r"^  -?\d\.\d\d  (.*)", check("embed", *sentences), re.MULTILINE)
    assert nearest == sentences[2:] + sentences[:2]


@pytest.mark.models
def test_whisper_transcribes_speech(tmp_path):
    sentence, sound = "Good morning, this is a test.", tmp_path / "speech.wav"
    subprocess.run(["espeak-ng", "-v", "en-us", "-w", sound, sentence], check=True)
    assert "good morning, this is a test" in check("transcribe", sound).lower()


@pytest.mark.models
def test_gpt2_continues_a_text():
    assert "Thursday, Friday, Saturday" in check("generate", "--tokens=8", "Monday, Tuesday, Wednesday,")


@pytest.mark.models
def test_gpt2_samples_the_same_tokens_as_on_xla():
    assert "The tokens are the same" in check("generate", "--tokens=8", "--seed=1")


@pytest.mark.models
def test_smollm2_gives_the_same_tokens_as_on_xla():
    output = check("chat", "--tokens=30")
    assert "A compiler is a software tool that translates" in output
    assert "The tokens are the same" in output


@pytest.mark.models
@pytest.mark.parametrize(
    ("flags", "mebibytes"), [("--dtype=bfloat16", 257), ("--dtype=float16", 257), ("--dtype=bfloat16 --int8", 129)]
)
def test_smollm2_answers_with_narrow_weights(flags, mebibytes):
    output = run("chat", *flags.split(), "What is the capital of France?")
    assert f"The weights take {mebibytes} MiB." in output
    assert output.endswith("\nThe capital of France is Paris.\n")


@pytest.mark.models
def test_lora_teaches_smollm2_with_the_same_losses_as_on_xla():
    output = check("finetune")
    assert numbers(r"losses differ from XLA's by (\S+)", output)[0] < 1e-4
    assert "compiler" not in re.search(r"Before: .*", output)[0]
    assert "After:  Tenon is a small array compiler.\n" in output


@pytest.mark.models
def test_lora_teaches_smollm2_in_int8():
    assert "After:  Tenon is a small array compiler.\n" in run("finetune", "--dtype=bfloat16", "--int8")


@pytest.mark.models
def test_resnet_classifies_a_photograph():
    output = check("classify", resources.files("skimage") / "data" / "coffee.png")
    assert re.findall(r"%  (.*)", output)[0] == "espresso"


@pytest.mark.models
def test_a_unet_denoises():
    assert numbers(r"latents differ from XLA's by (\S+)", check("denoise"))[0] < 1e-4


@pytest.mark.models
def test_flax_and_optax_train_a_network():
    assert numbers(r"new pictures: ([\d.]+)%", check("train"))[0] > 95


@pytest.mark.models
def test_numpyro_recovers_known_slopes():
    assert numbers(r"slopes\[\d\] +(\S+)", check("infer")) == pytest.approx([1.5, -0.7, 0], abs=0.1)
