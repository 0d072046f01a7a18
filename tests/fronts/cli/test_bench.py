"""`tenon bench`, with the command lines of hipblaslt-bench and rocblas-bench, and on programs."""

import csv
import json
import os
import pty
import subprocess

import numpy as np
import pytest
from test_command import ROOT, SOFTMAX, assert_fails, tenon

HIPBLASLT_LINE = (
    "--sizem 128 --sizen 128 --sizek 128 --precision f16_r --transA N --transB N --alpha 1 --beta 0 "
    "--compute_type f32_r --algo_method heuristic --iters 100 --device 0 --verify"
)


def bench(line, backend="cpu"):
    done = tenon("bench", *line.split(), TENON_BACKEND=backend)
    assert done.returncode == 0, done.stderr
    [row] = csv.DictReader(done.stdout.splitlines())
    return row


@pytest.mark.full("opencl", "cuda", "hip")
def test_hipblaslt_columns(backend):
    row = bench(HIPBLASLT_LINE, backend)
    assert ",".join(row) == (
        "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,ldc,stride_c,ldd,stride_d,"
        "a_type,b_type,c_type,d_type,compute_type,scaleA,scaleB,scaleC,scaleD,amaxD,activation_type,bias_vector,"
        "bias_type,rotating_buffer,hipblaslt-Gflops,hipblaslt-GB/s,us,CPU-Gflops,CPU-us,norm_error,atol,rtol"
    )
    assert ",".join(row.values()).startswith("N,N,0,1,128,128,128,1,128,16384,0,128,16384,128,16384,128,16384,f16_r,")
    assert float(row["hipblaslt-Gflops"]) * float(row["us"]) == pytest.approx(2 * 128**3 / 1e3, rel=1e-4)
    assert float(row["norm_error"]) < 1e-3


def test_rocblas_columns():
    row = bench("-f gemm -r s --transposeA T --transposeB N -m 200 -n 3 -k 5 --alpha -1.5 --ldb 2 --beta 1 -v 1")
    assert ",".join(row) == (
        "transA,transB,M,N,K,alpha,lda,beta,ldb,ldc,cold_iters,hot_iters,rocblas-Gflops,us,CPU-Gflops,CPU-us,norm_error_1"
    )
    assert ",".join(row.values()).startswith("T,N,200,3,5,-1.5,128,1,5,200,2,10,")


@pytest.mark.full("opencl", "cuda", "hip")
@pytest.mark.parametrize(
    "line",
    [
        "-r bf16_r --transA T --lda 80 --ldd 50 --beta 2 --batch_count 3 --stride_b 9000 --rotating 1",
        "-r f32_r --compute_type xf32_r --bias_vector --activation_type gelu --initialization trig_float",
        "-r f16_r --a_type f8_r --b_type bf8_r --scaleA v --scaleB s --scaleD --activation_type relu",
        "-r f8_fnuz_r --scaleA --scaleB 2 --bias_vector --bias_type f32_r --c_equal_d --beta .5",
        "-r f64_r --batch_count 2 --any_stride --stride_a 0 --api_method cpp --workspace 99 --solution_index -1",
        "-r f32_r -k 0 --beta 3",
        "-r f32_r -m 0",
        "-f gemm_strided_batched -r z --transposeA C --transposeB t --alphai 2 --betai=-1 --batch_count 2",
        "-f gemm_batched_ex -r i8_r --c_type i32_r --d_type i32_r --compute_type i32_r --beta 2 --batch_count 2",
        "-f gemm_ex -r i8_r --alpha 9 --algo 0 --solution_index 0 --flags 0",
        "-f gemm_ex -r h --d_type s --outofplace --beta 1 --flush_batch_count 3 --init rand_int",
    ],
)
def test_products_verify(backend, line):
    assert "CPU-us" in bench(f"-m 37 -n 21 -k 70 -i 2 --verify {line}", backend)


def test_json_has_the_same_columns():
    report = json.loads(tenon("bench", "--json", "-m", "8", TENON_BACKEND="cpu").stdout)
    assert list(report) == ["device", *bench("-m 8")]
    assert (report["m"], report["a_type"]) == (8, "f16_r") and report["us"] > 0


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("--algo_method all", 2, "--algo_method all cannot be honoured"),
        ("--grouped_gemm", 2, "--grouped_gemm cannot be honoured"),
        ("-r f32_r --compute_type f64_r", 2, "are computed in f32_r"),
        ("-f gemm --batch_count 2", 2, "has no batch"),
        ("-f gemm_ex --d_type h", 2, "must agree"),
        ("-f trsm", 2, "-f needs one of matmul, gemm, "),
        ("--precison s", 2, '"--precison" is not an option for a matmul'),
        ("-m 1e3", 2, 'a whole number from 0 to 2147483647, not "1e3"'),
        ("-m 8 16", 2, 'for a program, which "16" is taken to be'),
        ("--alpha", 2, "--alpha needs a finite number"),
        ("-m 2000000000 -n 2000000000", 2, "more than 2^56 elements"),
        ("-m 100000000 -n 1 -k 100000000", 1, "memory"),
        ("--device 99", 1, "99"),
    ],
)
def test_what_cannot_be_done_is_named(line, code, words):
    assert_fails(tenon("bench", *line.split(), TENON_BACKEND="cpu"), code, words)


LOOP = """func.func @main(%x: tensor<4096xf32> {jax.buffer_donor = true}, %n: tensor<i32>) -> tensor<4096xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %r:2 = stablehlo.while(%y = %x, %i = %n) : tensor<4096xf32>, tensor<i32> cond {
    %more = stablehlo.compare GT, %i, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.sine %y : tensor<4096xf32>
    %fewer = stablehlo.subtract %i, %one : tensor<i32>
    stablehlo.return %next, %fewer : tensor<4096xf32>, tensor<i32>
  }
  return %r#0 : tensor<4096xf32>
}"""


@pytest.mark.full("opencl", "cuda", "hip")
def test_each_kernel_of_a_program_is_timed(backend, tmp_path):
    (tmp_path / "loop.mlir").write_text(LOOP)
    np.save(tmp_path / "x.npy", np.ones(4096, np.float32))
    np.save(tmp_path / "n.npy", np.int32(7))
    files = [tmp_path / name for name in ("loop.mlir", "x.npy", "n.npy")]
    report = json.loads(tenon("bench", "--json", *files, TENON_BACKEND=backend, TENON_RESIDENT_LOOPS="off").stdout)
    [sine] = [kernel for kernel in report["kernels"] if "sine" in kernel["name"]]
    assert sine["launches"] == 7 and sine["us"] > 0 and report["us"] > 0


def test_only_a_terminal_is_shown_progress():
    piped = tenon("bench", SOFTMAX, TENON_BACKEND="cpu")
    assert piped.stdout.startswith("A run takes") and piped.stderr == ""
    screen, terminal = pty.openpty()
    subprocess.run([ROOT / "build/tenon", "bench", SOFTMAX], stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert b"compiling" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
