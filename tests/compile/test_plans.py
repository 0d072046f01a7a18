"""The fusions and temporaries of benchmarks at their GPU sizes. `tenon plan` needs no card, and no data is made."""

import functools
import re
import subprocess
from collections import Counter

import field
import jax
import pytest
import workloads
from project import COMMAND

pytestmark = pytest.mark.parametrize("target", ["sm_90", "sm_86", "gfx1100"])

MIB = 1 << 20

# The most launches, the most MiB of temporaries, and the most launches of each template, which must be used.
# A loop's body counts once.
BOUNDS = {
    "fuse/bias_gelu": (1, 0, {}),
    "fuse/softmax": (1, 0, {}),
    "fuse/layer_norm": (1, 0, {}),
    "fuse/stencil_loop": (3, 65, {}),
    "move/cumsum": (1, 0, {"scan": 1}),
    "gemm/bias_gelu_epilogue": (1, 0, {"matmul": 1}),
    "gemm/deep": (2, 8, {"matmul": 1}),
    "model/conv_3x3": (1, 0, {"matmul": 1}),
    "model/causal_attention": (1, 0, {"attention": 1}),
    "model/bert_base": (84, 192, {"matmul": 48, "attention": 12}),
    "model/bert_gradient": (90, 1280, {"matmul": 47, "attention": 4, "attention_gradient": 12}),
    "model/whisper_encoder": (30, 144, {"matmul": 18, "attention": 4}),
    "model/diffusion_stage": (38, 160, {"matmul": 12, "attention": 2}),
    "llm/decode": (110, 48, {"attention": 8}),
    "llm/train_scanned_layers": (54, 3072, {"matmul": 30, "attention": 2, "attention_gradient": 3}),
    "llm/lora_packed_samples": (88, 2048, {"attention": 2, "attention_gradient": 3}),
    "llm/decode_int8": (120, 48, {"attention": 8}),
    "llm/decode_packed_int4": (150, 144, {"matmul": 56}),
    "science/lattice_boltzmann": (4, 289, {}),
    "llm/selective_scan": (22, 512, {}),
    "llm/mixture_of_experts": (40, 112, {"matmul": 4}),
}


@functools.cache
def text_of(name):
    function, arguments = (workloads.WORKLOADS | field.WORKLOADS)[name](workloads.ShapeMaker("gpu", seed=0))
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
    return jax.jit(function).lower(*shapes).as_text()


def plan_of(name, target):
    command = [COMMAND, "plan", "--target", target, "/dev/stdin"]
    done = subprocess.run(command, input=text_of(name), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def launches_in(plan):
    return Counter(re.findall(r"^ +launch .*# (?:tenon\.)?(\w+)", plan, re.MULTILINE))


@pytest.mark.parametrize("name", BOUNDS)
def test_launches_and_temporaries(name, target):
    most_launches, most_mib, templates = BOUNDS[name]
    plan = plan_of(name, target)
    launches = launches_in(plan)
    assert launches.total() <= most_launches, plan
    assert int(re.search(r"(\d+) bytes of temporaries", plan)[1]) <= most_mib * MIB, plan
    for template, most in templates.items():
        assert 1 <= launches[template] <= most, plan


def test_attention_is_fused_in_both_scans_of_a_training_step(target):
    plan = plan_of("llm/train_scanned_layers", target)
    scans = re.findall(r"^  while 6 trips.*\n((?:    .*\n)+)", plan, re.MULTILINE)
    forward, backward = (scan for scan in scans if "attention" in scan)
    assert launches_in(forward)["attention"] == 1
    assert launches_in(backward)["attention_gradient"] >= 1
    scores_bytes = 4 * 16 * 2048 * 2048 * 2  # of one layer, in bf16
    assert max(map(int, re.findall(r":(\d+) ", forward + backward))) < scores_bytes / 2
