"""The bundled suite passes on the interpreter, and stops passing when a kernel is wrong."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest

MATMUL = "test_matmul.py::test_matmul[bf16_bf16-rcr-80x48x144-tile64x32x32-hinted-overwrite]"
ATOMIC = "test_stream_k.py::test_stream_k[fp16_fp32-rrr-97x101x103-tile32x32x16-programs7-atomic-nonpersistent]"
REDUCTION = "test_stream_k.py::test_stream_k[bf16_bf16-ccr-97x101x103-tile32x32x16-programs7-reduction-persistent]"
EPILOGUE = "test_epilogue.py::test_epilogue[fp8-128x128x32-2x2x1-16x16x32-rowcol-sliced]"
FORWARD = "test_chunk_dplr.py::test_chunk_dplr_forward[fp16-h2-t53-k64-v16-chunk16]"
BACKWARD = "test_chunk_dplr.py::test_chunk_dplr_backward[fp16-h2-t53-k64-v16-chunk16]"
RECURRENT = "test_recurrent_dplr.py::test_recurrent_dplr[bf16-h2-t19-k32-v16-warps2]"
SOFTMAX = "test_softmax_attention.py::test_softmax_attention[fp16-h2-t101-k32-v32-queries64-keys32-warps4-causal]"
CANARY = "test_canaries.py::test_chained_dot_added_to_another"

# For each fault: the test that must catch it, the right text and the wrong text.
FAULTS = {
    "matmul_drops_the_tail_of_k": (MATMUL, "(k + BLOCK_K - 1) // BLOCK_K", "k // BLOCK_K"),
    "matmul_writes_past_a_row": (MATMUL, "(columns[None, :] < n)", "(columns[None, :] <= n)"),
    "stream_k_adds_only_first_parts": (ATOMIC, 'mask=inside, sem="relaxed")', "mask=inside & (first == 0))"),
    "stream_k_loses_the_last_part": (REDUCTION, "range(first, last + 1)", "range(first, last)"),
    "epilogue_swaps_two_rows": (EPILOGUE, "addresses(c, rows, columns", "addresses(c, rows ^ (rows > 125), columns"),
    "epilogue_takes_another_scale": (EPILOGUE, "column_scales + columns", "column_scales + columns % 64"),
    "dplr_decays_one_step_too_far": (FORWARD, "tl.exp(running - gate)).to", "tl.exp(running)).to"),
    "dplr_skips_a_row_of_the_inverse": (FORWARD, "range(1, CHUNK)", "range(1, CHUNK - 1)"),
    "dplr_gradient_is_one_step_off": (BACKWARD, "tl.cumsum(both, 0) + inclusive", "tl.cumsum(both, 0) + both"),
    "recurrence_forgets_the_low_rank_term": (RECURRENT, "* recalled[None, :]", "* recalled[None, :] * 0"),
    "softmax_does_not_rescale": (SOFTMAX, "mass * fade + ", "mass + "),
    "canary_drops_a_product": (CANARY, "tl.dot(left, right) + tl.dot(first", "tl.dot(first"),
}


def interpret(python, suite, tests):
    def triton_matrix(*arguments):
        command = [Path(sys.executable).with_name("triton-matrix"), *arguments]
        return subprocess.run(command, cwd=suite, capture_output=True, text=True, timeout=600)

    done = triton_matrix("run", *tests, "--python", python, "--on", "interpreter", "--out", "results")
    return done, list(csv.DictReader(triton_matrix("report", "results", "--format", "csv").stdout.splitlines()))


@pytest.mark.parametrize("triton", ["3.1.0", "3.2.0", "3.9.0"])
def test_every_small_case_passes(environment, suite, triton):
    done, rows = interpret(environment(triton), suite, ["."])

    assert done.returncode == 0, done.stdout + done.stderr
    assert {row["test"].partition("::")[0] for row in rows} == {path.name for path in suite.glob("test_*.py")}
    unsupported = {"test_block_pointers", "test_annotated_global", "test_python_function_in_a_dead_branch"}
    if triton != "3.9.0":
        unsupported.add("test_gather_from_a_small_table")
    others = {row["test"].partition("::")[2]: row["status"] for row in rows if row["status"] != "pass"}
    assert others == dict.fromkeys(unsupported, "unsupported")


def spoil(suite, fault, test, right, wrong):
    """Write a copy of a test's file with the fault in its kernel, and return the test's id there."""
    file, _, name = test.partition("::")
    source = (suite / file).read_text()
    if file == "test_chunk_dplr.py":  # its kernels have a module of their own
        kernels = (suite / "kernel_suite/chunk_dplr.py").read_text()
        source = source.replace("from kernel_suite.chunk_dplr import ChunkDplr", kernels)
    assert source.count(right) == 1, fault
    (suite / f"test_{fault}.py").write_text(source.replace(right, wrong))
    return f"test_{fault}.py::{name}"


def test_wrong_kernels_are_caught(environment, suite):
    tests = [spoil(suite, fault, *change) for fault, change in FAULTS.items()]

    done, rows = interpret(environment("3.6.0"), suite, tests)

    assert {row["test"]: (row["status"], row["kind"]) for row in rows} == dict.fromkeys(tests, ("fail", "mismatch"))
    assert done.returncode == 1
