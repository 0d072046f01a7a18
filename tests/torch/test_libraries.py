"""transformers and diffusers on the device "tenon", with only the device's name changed, against torch's CPU."""

import numpy as np
import pytest

torch = pytest.importorskip("torch", minversion="2.10")
transformers, diffusers = pytest.importorskip("transformers"), pytest.importorskip("diffusers")

import tenon.torch

tenon.torch.register_device()

DEVICES = ("cpu", "tenon")


@pytest.mark.models
def test_smollm2_gives_the_same_tokens():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(name)("A mortise and tenon joint is", return_tensors="pt")
    expected, found = (
        model.to(device).generate(**prompt.to(device), max_new_tokens=12, do_sample=False).tolist()
        for device in DEVICES
    )
    assert found == expected


@pytest.mark.models
def test_whisper_gives_the_same_tokens():
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    seconds = np.arange(32000) / 16000
    sound = np.sin(2 * np.pi * 200 * seconds * (1 + seconds)) * np.sin(9 * seconds)
    extract = transformers.WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    features = extract(sound, sampling_rate=16000, return_tensors="pt").input_features
    expected, found = (
        model.to(device).generate(features.to(device), min_new_tokens=8, max_new_tokens=8).tolist()
        for device in DEVICES
    )
    assert found == expected


def check_pictures(pipeline, **options):
    expected, found = (
        pipeline.to(device)(generator=torch.Generator().manual_seed(0), output_type="np", **options).images
        for device in DEVICES
    )
    assert expected.std() > 0.01
    np.testing.assert_allclose(found, expected, atol=1 / 510)


@pytest.mark.models
def test_ddpm_gives_the_same_picture():
    check_pictures(diffusers.DDPMPipeline.from_pretrained("google/ddpm-cifar10-32"), num_inference_steps=8)


def test_stable_diffusion_gives_the_same_values():
    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(32, 64),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=32,
    )
    vae = diffusers.AutoencoderKL(
        block_out_channels=(32, 32),
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
    )
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    encoder = transformers.CLIPTextModel(transformers.CLIPTextConfig(vocab_size=64, **sizes))
    words = ["<|startoftext|>", "<|endoftext|>", *"abc", *(f"{letter}</w>" for letter in "abc")]
    tokenizer = transformers.CLIPTokenizer({word: i for i, word in enumerate(words)}, [], model_max_length=77)
    scheduler = diffusers.PNDMScheduler(skip_prk_steps=True, steps_offset=1)
    pipeline = diffusers.StableDiffusionPipeline(vae, encoder, tokenizer, unet, scheduler, None, None, None, False)
    check_pictures(pipeline, prompt="a cab", num_inference_steps=4)
