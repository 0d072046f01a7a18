"""What shows only in a whole process: its rivals for the cache, its signals and its children."""

import os
import subprocess

import numpy as np
import opencl_drivers
import pytest
from project import ROOT, python_prints


@pytest.mark.full("opencl")
def test_eight_processes_start_on_an_empty_cache(backend, tmp_path):
    np.save(tmp_path / "logits.npy", np.float32([[1, 2, 3], [0, 0, 0]]))
    (tmp_path / "tmp").mkdir()
    variables = {"TENON_BACKEND": backend, "TENON_CACHE_DIR": tmp_path / "cache", "TMPDIR": tmp_path / "tmp"}
    environment = os.environ | variables | {"TENON_CPU_COMPILE": "always"}
    command = [ROOT / "build" / "tenon", "run", ROOT / "examples" / "softmax.mlir", tmp_path / "logits.npy"]
    processes = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    for process in processes:
        assert "[0.0900306, 0.244728, 0.665241, 0.333333" in process.communicate(timeout=600)[0]
        assert process.returncode == 0
    assert not [*tmp_path.glob("tmp/tenon*"), *tmp_path.glob("cache/kernels/*/*.*")]


@pytest.mark.parametrize("takes_them_at_start", ["1", pytest.param("0", marks=pytest.mark.full)])
def test_the_host_keeps_its_signal_handlers(takes_them_at_start, tmp_path, monkeypatch):
    """Otherwise PoCL takes them at its first compile. The second run finds its kernels in the cache."""
    variables = {
        "POCL_SIGFPE_HANDLER": takes_them_at_start,
        "POCL_KERNEL_CACHE": "0",
        "TENON_CACHE_DIR": tmp_path / "c",
    }
    for name, setting in (opencl_drivers.pocl(tmp_path) | variables).items():
        monkeypatch.setenv(name, str(setting))
    program = """
        import ctypes, faulthandler, signal, backends, numpy as np
        def handlers():
            actions = {n: (ctypes.c_size_t * 32)() for n in (signal.SIGSEGV, signal.SIGINT, signal.SIGXFSZ)}
            assert not any(ctypes.CDLL(None).sigaction(n, None, action) for n, action in actions.items())
            return [action[0] for action in actions.values()]
        faulthandler.enable()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGUSR1, lambda *_: print("heard"))
        before, x = handlers(), np.float32([1, 2])
        print(*backends.run_text(backends.open_device("opencl"), backends.lower(lambda x: x + x, x), [x])[0])
        assert handlers() == before
        signal.raise_signal(signal.SIGUSR1)
    """
    for _ in range(2):
        assert python_prints(program) == ["2.0", "4.0", "heard"]


def test_a_child_forked_amid_work_is_refused_at_once(backend):
    """Another thread compiles and runs all the while, so the forks catch our locks in many states."""
    program = """
        import os, signal, sys, threading, backends, numpy as np
        device, x = backends.open_device(sys.argv[1]), np.float32([1, 2])
        text = backends.lower(lambda x: x + x, x)
        executable = backends.compile_text(device, text)
        held = backends.jax.device_put(x, device)
        is_done = threading.Event()
        def work():
            while not is_done.is_set():
                assert list(backends.run_text(device, text, [x])[0]) == [2, 4]
        worker = threading.Thread(target=work)
        worker.start()
        for _ in range(10):
            if os.fork() == 0:
                signal.alarm(60)
                try:
                    executable.execute([held])
                except Exception as error:
                    os._exit("fork" not in str(error))
                os._exit(2)
            print(os.wait()[1])
        print(worker.is_alive())
        is_done.set()
    """
    assert python_prints(program, backend) == ["0"] * 10 + ["True"]


def test_a_child_forked_before_first_use_works():
    program = """
        import os, jax
        child = os.fork()
        if child:
            os.waitpid(child, 0)
        print(jax.jit(lambda x: x * 2)(21), jax.default_backend(), flush=True)
    """
    assert python_prints(program) == ["42", "tenon"] * 2
