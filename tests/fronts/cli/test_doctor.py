"""`tenon doctor`: what it finds in made-up systems, and what it makes of drivers that lie, crash or hang."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import opencl_drivers
import pytest
from project import COMMAND

NOBODY = 65534
SYSTEM_LIBRARIES = "usr/lib/x86_64-linux-gnu"
PACKAGES = "venv/lib/python3.12/site-packages"


def examine(*arguments, variables, command=COMMAND, **how):
    done = subprocess.run(
        [command, "doctor", "--json", *arguments], env=variables, capture_output=True, timeout=300, check=False, **how
    )
    report = json.loads(done.stdout)
    assert done.returncode == any(finding["severity"] == "problem" for finding in report["findings"])
    return report


def only_finding(report, kind):
    """All that it says."""
    assert [finding["id"] for finding in report["findings"]] == [kind]
    return "{severity}: {what} {advice}".format(**report["findings"][0])


class System:
    """The files of a made-up machine."""

    def __init__(self, folder):
        self.command = shutil.copy(COMMAND, folder)
        self.root = folder / "a [made-up] root"
        self.root.mkdir()

    def write(self, path, text="", mode=0o644):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)
        return file

    def add_library(self, folder, name, version):
        file = self.write(f"{folder}/{name}.so.{version}")
        file.with_name(f"{name}.so.{version.split('.')[0]}").symlink_to(file.name)

    def add_card(self, vendor, device, module):
        folder = "sys/bus/pci/devices/0000:03:00.0"
        for name, value in {"class": 0x030000, "vendor": vendor, "device": device}.items():
            file = self.write(f"{folder}/{name}", f"{value:#06x}\n")
        if module:
            file.with_name("driver").symlink_to(f"../../drivers/{module}")
            self.write(f"{folder}/drm/renderD128/dev")
            self.write("dev/dri/renderD128", mode=0o666)

    def add_radeon(self, device=0x744C, gfx_version=110000, rocm="6.4.60402"):
        self.add_card(0x1002, device, "amdgpu")
        nodes = "sys/class/kfd/kfd/topology/nodes"
        self.write(f"{nodes}/0/properties", "gfx_target_version 0\nvendor_id 0\ndevice_id 0\n")
        if gfx_version:
            self.write(
                f"{nodes}/1/properties", f"gfx_target_version {gfx_version}\nvendor_id 4098\ndevice_id {device}\n"
            )
        self.write("dev/kfd", mode=0o666)
        if rocm:
            self.add_library("opt/rocm/lib", "libamdhip64", rocm)

    def examine(self, **variables):
        user = NOBODY if os.geteuid() == 0 else None  # nothing is denied to root
        return examine("--root", self.root, variables=variables, command=self.command, user=user)


@pytest.fixture
def system():
    """Unlike pytest's own folders, this one is open to any user."""
    previous_mask = os.umask(0o022)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield System(Path(folder))
    os.umask(previous_mask)


def test_a_sound_system_is_described_and_has_no_findings(system):
    system.add_radeon(0x740C, 90010)
    names = (
        "1001  Other\n\t740c  Not this\n1002  AMD\n\t740b  Nor this\n# note\n\t\t1002 740c  Nor\n\t740c  Aldebaran\n"
    )
    system.write("usr/share/misc/pci.ids", "#\n" + names)
    report = system.examine(ROCM_PATH="/opt/rocm", TENON_LOG="info", PASSWORD="secret")
    assert report["findings"] == []
    assert [(card["name"], card["architecture"], card["render_access"]) for card in report["cards"]] == [
        ("AMD Aldebaran", "gfx90a", "granted")
    ]
    assert [(copy["path"], copy["version"], copy["loads"]) for copy in report["libraries"]] == [
        ("/opt/rocm/lib/libamdhip64.so.6", "6.4.60402", True)
    ]
    assert report["environment"] == {"ROCM_PATH": "/opt/rocm", "TENON_LOG": "info"}


@pytest.mark.parametrize("bundled", ["torch/lib/libamdhip64.so", "cupy.libs/libamdhip64-0a1b2c3d.so.5.7"])
def test_a_library_that_python_bundles(system, bundled):
    system.add_radeon()
    system.write(f"{PACKAGES}/{bundled}")
    said = only_finding(system.examine(VIRTUAL_ENV="/venv"), "shadowed-library")
    assert f"bundles /{PACKAGES}/{bundled}" in said
    assert "shadows /opt/rocm/lib/libamdhip64.so.6 (version 6.4.60402)" in said


def test_a_library_on_the_library_path(system):
    system.add_radeon()
    system.add_library("old", "libamdhip64", "5.7.1")
    assert system.examine(LD_LIBRARY_PATH="/opt/rocm/lib:/old")["findings"] == []
    said = only_finding(system.examine(LD_LIBRARY_PATH="/none::/old:/opt/rocm/lib"), "shadowed-library")
    assert "puts /old/libamdhip64.so.5 (version 5.7.1) ahead of /opt/rocm/lib" in said


@pytest.mark.parametrize(("path", "kind"), [("dev/kfd", "kfd-access"), ("dev/dri/renderD128", "render-access")])
def test_no_access_to_a_device_file(system, path, kind):
    system.add_radeon()
    file = system.write(path, mode=0o444)
    said = only_finding(system.examine(), kind)
    assert said.startswith(f"problem: This user may not read and write /{path}")
    assert "group" in said
    file.unlink()
    assert f"--device /{path}" in only_finding(system.examine(), kind)


@pytest.mark.parametrize("gfx_version", [80003, None])
def test_rocm_7_with_a_gfx803(system, gfx_version):
    system.add_radeon(0x67DF, gfx_version, rocm="7.0.70000")
    said = only_finding(system.examine(), "rocm-dropped-card")
    assert "gfx803, which ROCm 7" in said
    assert "RUSTICL_ENABLE=radeonsi" in said


@pytest.mark.parametrize("card", [(0x67DF, 80003, "6.4.60402"), (0x744C, 110000, "7.0.70000")])
def test_other_pairs_of_card_and_rocm_are_fine(system, card):
    system.add_radeon(*card)
    assert system.examine()["findings"] == []


def test_rusticl_with_f64_or_the_card_switched_off(system):
    system.add_radeon(0x67DF, 80003, rocm=None)
    system.write("etc/OpenCL/vendors/rusticl.icd", "libRusticlOpenCL.so.1\n")
    assert "Set RUSTICL_FEATURES=fp64" in only_finding(system.examine(RUSTICL_ENABLE="radeonsi"), "rusticl-f64")
    assert "Set RUSTICL_ENABLE=radeonsi" in only_finding(system.examine(RUSTICL_FEATURES="fp64"), "rusticl-disabled")
    assert system.examine(RUSTICL_ENABLE="radeonsi", RUSTICL_FEATURES="fp16,fp64")["findings"] == []


@pytest.mark.parametrize(
    ("value", "start"),
    [
        ("11.0.0", "problem: HSA_OVERRIDE_GFX_VERSION=11.0.0 makes AMD card 1002:15bf, a gfx1103, pose as a gfx1100"),
        ("11.0.3", "warning"),
        ("11", "warning"),
    ],
)
def test_a_stale_override(system, value, start):
    system.add_radeon(0x15BF, 110003)
    said = only_finding(system.examine(HSA_OVERRIDE_GFX_VERSION=value), "gfx-override")
    assert said.startswith(start)
    assert "Unset HSA_OVERRIDE_GFX_VERSION" in said


def test_a_driver_with_no_nvrtc(system):
    system.add_card(0x10DE, 0x2204, "nvidia")
    system.add_library(SYSTEM_LIBRARIES, "libcuda", "580.95.05")
    system.add_library(f"{PACKAGES}/nvidia/cuda_nvrtc/lib", "libnvrtc", "12.9")
    said = only_finding(system.examine(), "no-nvrtc")
    assert "580.95.05" in said
    assert "pip install nvidia-cuda-nvrtc" in said
    assert system.examine(VIRTUAL_ENV="/venv")["findings"] == []


def test_a_card_with_no_driver(system):
    system.add_card(0x8086, 0x56A0, None)
    assert "i915 or xe" in only_finding(system.examine(), "no-kernel-driver")


@pytest.mark.parametrize(
    ("name", "value", "kind", "words"),
    [
        ("TENON_BAKEND", "cpu", "unknown-variable", "nearest name is TENON_BACKEND."),
        ("TENON_CACHEDIR", b"\xff", "unknown-variable", "nearest name is TENON_CACHE_DIR."),
        ("tenon_log", "info", "unknown-variable", "nearest name is TENON_LOG."),
        ("TENON_THREADS", "many", "bad-setting", 'problem: TENON_THREADS is "many"'),
        ("CUDA_VISIBLE_DEVICES", "", "hidden-devices", "hides every card"),
        ("JAX_PLATFORMS", "cpu", "jax-platforms", "keeps JAX from using Tenon"),
    ],
)
def test_variables(system, name, value, kind, words):
    assert words in only_finding(system.examine(**{name: value}), kind)


# The real drivers.


def probes_findings(report):
    """Those that do not depend on this machine's cards."""
    return {"findings": [finding for finding in report["findings"] if finding["id"] in ("failure", "crash", "hang")]}


@pytest.mark.full("opencl")
def test_each_back_end_passes_and_ends_with_a_row(backend):
    command = [COMMAND, "doctor"]
    done = subprocess.run(
        command, env=os.environ | {"TENON_BACKEND": backend}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout
    assert f"{backend}: in use" in done.stdout
    assert done.stdout.endswith("5 of 5 checks pass |\n")


@pytest.mark.full
def test_a_driver_without_subnormals_is_named(tmp_path):
    report = examine(variables=os.environ | opencl_drivers.rusticl(tmp_path))
    assert "no-subnormals" in [finding["id"] for finding in report["findings"]]


def test_a_device_that_fails_the_first_test_is_passed_over(tmp_path):
    variables = opencl_drivers.oclgrind(tmp_path) | {"OCLGRIND_BUILD_OPTIONS": "-Dfma=mix", "TENON_BACKEND": "auto"}
    report = examine(variables=variables | {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"})
    assert "fails its known-answer test" in only_finding(probes_findings(report), "failure")
    assert report["backend"] == "cpu"
    assert all(backend["passed_over"] for backend in report["backends"][:-1])


@pytest.mark.full
def test_wrong_results_are_found(tmp_path):
    """The compiler's fused multiply-adds lose their sign, which is right for those in the known-answer test."""
    options = f"{opencl_drivers.UNOPTIMISED} -Dfma(a,b,c)=fabs(a*b+c)"
    variables = opencl_drivers.oclgrind(tmp_path) | {"OCLGRIND_BUILD_OPTIONS": options}
    report = examine("--time-limit", "300", variables=variables | {"OCLGRIND_DATA_RACES": "0"})
    device = report["backends"][0]["devices"][0]
    assert (device["opening"], device["checks"]["random numbers"]) == ("passed", "passed")
    assert "GEMM on opencl device 0 failed: result 0 is wrong" in probes_findings(report)["findings"][0]["what"]
    assert "; GEMM failed" in device["row"]


@pytest.mark.parametrize(
    ("deed", "kind", "words"),
    [
        ("abort()", "crash", "crashed: Aborted"),
        ("exit(0)", "crash", "an exit with code 0"),
        ("pause()", "hang", "no end in 1 s"),
    ],
)
def test_a_driver_that_dies_or_hangs_is_a_finding(tmp_path, deed, kind, words):
    source = f'__attribute__((constructor)) static void start(void) {{ fputs("Memory fault\\n", stderr); {deed}; }}'
    headers = [f"-include{name}.h" for name in ("stdio", "stdlib", "unistd")]
    library = tmp_path / "libOpenCL.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", *headers, "-xc", "-", "-o", library], input=source, text=True, check=True)
    limit = "1" if kind == "hang" else "60"
    report = examine("--time-limit", limit, variables={"LD_LIBRARY_PATH": str(tmp_path), "TENON_BACKEND": "opencl"})
    said = only_finding(probes_findings(report), kind)
    assert words in said
    assert "Memory fault" in said
    assert report["backend"] is None


@pytest.mark.parametrize(
    "arguments", [["--root"], ["--root", "/no/such"], ["--time-limit", "0"], ["--as-child"], ["x"]]
)
def test_bad_usage(arguments):
    done = subprocess.run([COMMAND, "doctor", *arguments], input="", capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert arguments[0] in done.stderr
