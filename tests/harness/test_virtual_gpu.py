"""Runs the suites in tests/inside that describe a virtual GPU, and checks each test's verdict."""

import ast
import csv
import io
import itertools
import linecache
import subprocess
import sys
from pathlib import Path

import pytest

from triton_matrix.config import releases
from triton_matrix.results import merging

INSIDE = Path(__file__).parents[1] / "inside"
VERDICTS = INSIDE / "test_virtual_verdicts.py"
# The virtual GPU patches torch's private names, and users run it with each Triton's own torch.
TORCHES = releases.load().torch
OLDEST_AND_NEWEST = [min(TORCHES), max(TORCHES)]
TOO_OLD = "this torch is too old"  # how the one reason to skip a test begins

# What the message of each test that does not pass must say, so that none gets its verdict for another reason.
FAILURES = {
    "test_wrong_shape_in_a_helper[equal]": "False is not true",
    "test_wrong_shape_in_a_helper[torch.testing]": "'shape' do not match",
    "test_wrong_shape_in_a_helper[numpy.testing]": "Not equal to tolerance",
    "test_wrong_shape_in_a_helper[numpy.testing on tensors]": "Arrays are not equal",
    "test_wrong_shape_in_a_helper[triton.testing]": "Not equal to tolerance",
    "test_wrong_shape_in_a_helper[early return]": "must match the size",
    "test_wrong_shape_in_a_helper[report]": "must match the size",
    "test_wrong_shape_of_values_that_pytest_prints": "assert torch.Size([17]) == (4,)",
    "test_wrong_shape_in_a_check_of_values": "assert (",
    "test_wrong_dtype_after_a_guess": "dtypes differ",
    "test_unrelated_assertion_after_a_guess": "assert 17 == 3",
    "test_kernel_after_a_check": "CompileTimeAssertionFailure",
    "test_kernel_on_both_sides_of_a_branch": "CompileTimeAssertionFailure",
    "test_wrong_shape_beside": "assert torch.Size([17]) == (4,)",
    "test_kernel_beside": "CompileTimeAssertionFailure",
    "test_wrong_shape_beside_a_shared_guess": "assert torch.Size([17]) == (4,)",
    "test_known_number_sent_away": "assert 17 == 3",
    "test_variable_that_held_a_guess": "assert 17 == 3",
    "test_kernel_after_a_check_of_a_plain_number": "CompileTimeAssertionFailure",
    "test_kernel_of_a_guessed_size": "CompileTimeAssertionFailure",
    "test_wrong_shape_on_both_sides_of_a_branch": "assert 1 == 2",
    "test_unknown_values_of_different_shapes": "assert False",
    "test_unknown_values_of_different_shapes[allclose]": "could not be broadcast",
    "test_unknown_values_of_different_shapes[torch.testing]": "length of the sequences",
    "test_wrong_shape_of_an_unknown_array": "assert (17,) == (4,)",
    "test_index_beyond_a_large_tensor": "is out of bounds",
    "test_tensor_larger_than_the_gpu": "Tried to allocate 256.00 GiB",
    "test_graphed_callable_that_waits": "when stream is capturing",
    "test_known_integers": "assert [0, 1, 3, 6] == [0, 1, 3, 7]",
    "test_exception_that_never_comes": "DID NOT RAISE",
    "test_compiler_error_that_never_comes": "DID NOT RAISE",
}
# For a doubt, also what the line at its location must hold.
ONE_SIDE, GUESS = "a kernel fails on one side of a branch", "may be caused by a guess"
DOUBTS = {
    "test_kernel_on_one_side_of_a_branch": (ONE_SIDE, "out.sum() > 0"),
    "test_kernel_on_one_side_of_a_plain_number": (ONE_SIDE, "float(out.max())"),
    "test_kernel_on_one_side_in_a_helper": (ONE_SIDE, "out.sum() > 0"),
    "test_kernel_behind_a_number_that_is_never_tried": (GUESS, "int(fives().sum())"),
    "test_kernel_on_a_side_that_no_guess_reaches": ("led to the other side", "int(fives().sum())"),
    "test_kernel_behind_a_function_written_in_c": (ONE_SIDE, "out.sum().item()"),
    "test_error_on_one_side_of_a_branch": ("raises RuntimeError on one side", "out.sum() > 0"),
    "test_wrong_shape_in_a_check_of_a_number": (f"AssertionError {GUESS}", "out.max().item()"),
    "test_about_what_a_kernel_prints": ("what a kernel prints", "capfd.readouterr()"),
    "test_about_free_memory": ("on the free memory", "mem_get_info"),
    "test_unknown_constexpr": ("constexpr depends on values", "copy[(1,)]"),
    "test_constexpr_from_a_plain_number": ("constexpr depends on values", "int(count)"),
    "test_constexpr_from_an_unknown_float": ("constexpr depends on values", "int(out[0].item())"),
    "test_constexpr_from_a_plain_float": ("constexpr depends on values", "float(out[0])"),
    "test_constexpr_from_a_shared_fixture": ("constexpr depends on values", "int(fives().sum())"),
    "test_constexpr_from_a_guess_that_outlived_a_test": ("kept from an earlier run", "int(fives().sum())"),
    "test_constexpr_that_only_a_large_number_changes": ("constexpr depends on values", "int(count)"),
    "test_constexpr_from_a_number_that_has_a_limit": ("constexpr depends on values", "int(count)"),
    "test_constexpr_that_a_number_looks_up": ("constexpr depends on values", "count.item()"),
    "test_constexpr_from_a_number_in_a_check": ("constexpr depends on values", "int(count)"),
    "test_kernel_of_a_late_round": (ONE_SIDE, "count.item()"),
    "test_kernel_of_a_late_round[growing]": ("constexpr depends on values", "count.item()"),
    "test_kernel_in_a_loop_that_few_guesses_enter": (ONE_SIDE, "count.item()"),
    "test_kernel_in_a_loop_that_no_guess_enters": ("led to the other side", "count.item()"),
    "test_guess_sent_away": (f"Failed {GUESS}", "int(fives().sum())"),
    "test_kernel_on_a_side_of_an_expression": ("led to the other side", "int(fives().sum())"),
    "test_kernel_that_a_comparison_picks": ("led to the other side", "out.sum().item()"),
    "test_kernel_behind_a_short_circuit": ("led to the other side", "int(fives().sum())"),
    "test_kernel_in_a_loop_between_two_offsets": ("led to the other side", ".tolist()"),
    "test_kernel_in_a_loop_over_pieces": (ONE_SIDE, "count.item()"),
    "test_kernel_that_a_truth_looks_up": ("a lookup depends on values", "out.sum() > 0"),
    "test_kernel_that_a_key_looks_up": ("led to the other side", "count"),
    "test_kernel_that_a_computed_key_looks_up": (ONE_SIDE, "count"),
    "test_kernel_for_one_length": (ONE_SIDE, "out > 0"),
    "test_kernel_for_one_length_of_a_slice": (ONE_SIDE, "count.item()"),
    "test_kernel_for_a_length_that_cannot_be_read": ("led to the other side", "out > 0"),
    "test_kernel_for_one_number_of_distinct_values": ("led to the other side", "out.unique()"),
    "test_guess_that_a_process_reads": (f"CalledProcessError {GUESS}", "int(fives().sum())"),
    "test_guess_that_a_process_is_given": ("may have reached another process", "subprocess.run"),
    "test_warning_on_one_side_of_a_branch": ("raises AssertionError on one side", "out.sum() > 0"),
    "test_constexpr_from_an_array": ("constexpr depends on values", ".numpy()"),
    "test_warning_that_no_guess_avoids": (f"AssertionError {GUESS}", "int(fives().sum())"),
    "test_text_of_an_unknown_value": ("on the text of values", "{count}"),
    "test_exception_caused_by_a_guess": (f"RuntimeError {GUESS}", "int(fives().sum())"),
    "test_guess_kept": (f"Failed {GUESS}", ".sum()"),
    "test_guess_that_outlives_a_test": (f"AssertionError {GUESS}", "int(fives().sum())"),
    "test_exception_expected_of_values": ("whether the expected exception is raised", "pytest.raises"),
    "test_exception_expected_of_a_running_kernel": ("whether the expected exception is raised", "pytest.raises"),
    "test_failure_expected_of_values": ("marked xfail and did not fail", "copy[(1,)]"),
    "test_estimate_that_fails_a_check": ("values that a GPU would compute differently", "x[0].item()"),
    "test_about_the_clock": ("on a clock", "time.perf_counter()"),
    "test_about_timeit": ("on a clock", "timeit.timeit"),
    "test_about_the_profiler": ("on the profiler", "profiler.profile()"),
    "test_more_tensors_than_the_gpu_holds": ("more memory than this GPU has", "50 << 30"),
    "test_product_of_integers": ("dot of integers", "fives() @ fives()"),
    "test_arithmetic_in_fp8": ("add of torch.float8_e4m3fn", "small + small"),
    "test_random_numbers_in_fp8": ("randn of torch.float8_e4m3fn", "torch.randn"),
    "test_scaled_product_of_two_e5m2": ("torch.float8_e5m2 and torch.float8_e5m2", "_scaled_mm"),
    "test_integer_product_of_few_rows": ("_int_mm of these sizes", "_int_mm"),
    "test_weights_of_another_dtype": ("weights of another dtype", "layer_norm"),
    "test_attention_that_a_kernel_may_not_take": ("attention kernels that it allows", "scaled_dot_product"),
    "test_attention_on_rows_that_are_not_aligned": ("attention kernels that it allows", "scaled_dot_product"),
    "test_attention_that_asks_for_a_kernel": ("asks whether an attention kernel", "causal_lower_right"),
    "test_fp8_moved_in_a_way_that_cuda_lacks": ("of torch.float8_e4m3fn", "getattr"),
    "test_scaled_product_with_a_wide_bias": ("with a bias in float32", "_scaled_mm"),
    "test_tensor_handed_to_another_library": ("to another library", "from_dlpack"),
    "test_empty_tensor_through_dlpack": ("empty tensor through DLPack", "from_dlpack"),
    "test_about_the_cache_in_tritons_home": ("in Triton's cache", "iterdir"),
    "test_about_tritons_cache": ("in Triton's cache", "rglob"),
    "test_about_one_file_of_tritons_cache": ("in Triton's cache", "copy.ptx"),
    "test_gradient_on_the_host": ("returns a gradient on the CPU", ""),
    "test_first_gradient_on_the_host": ("on the wrong device", "backward"),
    "test_second_derivative_of_a_fused_attention": ("derivative of attention", ""),
    "test_second_derivative_that_only_the_cpu_lacks": ("needs a real GPU", "autograd.grad"),
    "test_integers_that_only_the_cpu_takes": ("of integers", "square"),
    "test_needs_the_driver": ("needs a real GPU", "current_blas_handle"),
}


def triton_matrix(*arguments, cwd):
    command = [Path(sys.executable).with_name("triton-matrix"), *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.fixture
def python(request, environment):
    """With the torch that is its parameter, or for None with that of the other tests."""
    torch = request.param
    return environment(TORCHES[torch].triton, str(torch)) if torch else environment()


@pytest.fixture
def rows_of(python, tmp_path):
    def run(file, *arguments):
        done = triton_matrix("run", INSIDE / file, "--python", python, "--out", "out", *arguments, cwd=tmp_path)
        report = triton_matrix("report", "out", "--format", "csv", cwd=tmp_path)
        rows = list(csv.DictReader(io.StringIO(report.stdout)))
        assert len(rows) > 10, done.stdout + done.stderr
        return rows

    return run


@pytest.mark.parametrize(
    ("python", "where"),
    [
        *itertools.product(OLDEST_AND_NEWEST, [("--on", "virtual", "--gpu", "h100"), ("--on", "interpreter")]),
        (None, ("--on", "virtual", "--gpu", "mi300x")),
    ],
    indirect=["python"],
    ids=lambda value: value[-1] if type(value) is tuple else str(value),
)
def test_torch_behaves_as_with_a_gpu(rows_of, where):
    rows = rows_of("test_virtual_torch.py", *where)
    assert [row for row in rows if row["status"] != "pass" and not row["message"].startswith(TOO_OLD)] == []


@pytest.mark.parametrize("python", [None], indirect=True)
def test_habits_of_libraries(rows_of):
    rows = rows_of("test_virtual_libraries.py", "--on", "virtual", "--gpu", "h100")
    assert [row for row in rows if row["status"] != "pass"] == []


# The status and kind of each test of torch.compile that does not pass, and what its message must say.
COMPILED = {
    "test_graph_break_in_a_full_graph": ("fail", "error", ""),
    "test_wrong_shapes": ("fail", "error", "TorchRuntimeError"),
    "test_kernel_too_large": ("fail", "resources", ""),
    "test_parameter_that_inductor_does_not_know": ("inconclusive", "", "Inductor's own launcher"),
    "test_strides_of_torchs_own_operator": ("inconclusive", "", "lay out its result differently"),
    "test_attention_that_each_device_does_its_own_way": ("inconclusive", "", "scaled_dot_product_attention"),
    "test_attention_with_kernels_forbidden": ("inconclusive", "", "attention kernels forbidden"),
    "test_attention_that_forbids_kernels_itself": ("inconclusive", "", "attention kernels forbidden"),
    "test_kernel_that_inductor_drops": ("inconclusive", "", "Inductor leaves its launch out"),
    "test_backend_that_reaches_for_the_driver": ("inconclusive", "", "virtual GPU does differently"),
    "test_cuda_graphs": ("inconclusive", "", "CUDA graphs"),
    "test_without_a_compiler_for_the_cpu": ("inconclusive", "", "C++ compiler"),
    "test_unknown_number_as_an_argument": ("inconclusive", "", "virtual GPU does differently"),
}
INTERPRETED = {
    **COMPILED,
    "test_attention_that_each_device_does_its_own_way": ("pass", "", ""),
    "test_kernel_that_inductor_drops": ("fail", "error", "CompilationError"),  # the newest torch keeps the launch
    "test_kernel_too_large": ("inconclusive", "", "may fit another"),
    "test_unknown_number_as_an_argument": ("pass", "", ""),
}


@pytest.mark.parametrize(
    ("python", "where", "verdicts"),
    [
        (OLDEST_AND_NEWEST[0], ("--on", "virtual", "--gpu", "h100"), COMPILED),
        (None, ("--on", "virtual", "--gpu", "mi300x"), COMPILED),
        (OLDEST_AND_NEWEST[1], ("--on", "interpreter"), INTERPRETED),
    ],
    indirect=["python"],
    ids=["oldest torch", "AMD", "newest torch, interpreted"],
)
def test_torch_compile(rows_of, where, verdicts, tmp_path):
    def is_right(row):
        status, kind, message = verdicts.get(row["test"].rpartition("::")[2].partition("[")[0], ("pass", "", ""))
        as_expected = (row["status"], row["kind"]) == (status, kind) and message in row["message"]
        return (as_expected and "contextlib" not in row["location"]) or row["message"].startswith(TOO_OLD)

    assert [row for row in rows_of("test_virtual_compile.py", *where) if not is_right(row)] == []
    (cell,) = merging.load([tmp_path / "out"]).cells
    own = {(each.file, *each.helpers) for each in cell.kernels() if each.name == "add_one"}
    assert {file.rpartition("/")[2] for file, *_ in own} == {"test_virtual_compile.py"}
    assert not any("<inductor>" in helper for _, *helpers in own for helper in helpers)


def expected_of(name, table):
    return table.get(name) or table[name.partition("[")[0]]


def verdict_is_right(row):
    _file, group, name = row["test"].split("::")
    if group == "TestFails":
        message = expected_of(name, FAILURES)
        kind = "compile" if message == "CompileTimeAssertionFailure" else "error"
        return row["status"] == "fail" and row["kind"] == kind and message in row["message"]
    if group == "TestInconclusive":
        reason, source = expected_of(name, DOUBTS)
        line = linecache.getline(str(VERDICTS), int(row["location"].rpartition(":")[2] or 0))
        return row["status"] == "inconclusive" and reason in row["message"] and source in line
    return row["status"] == "pass"


def wrong_verdicts(rows):
    return [(row["test"], row["status"], row["message"], row["location"]) for row in rows if not verdict_is_right(row)]


@pytest.mark.parametrize("python", OLDEST_AND_NEWEST, indirect=True, ids=["oldest torch", "newest torch"])
def test_unknown_values_give_no_wrong_verdict(rows_of):
    assert wrong_verdicts(rows_of(VERDICTS, "--on", "virtual", "--gpu", "h100")) == []


def renamed(source):
    """With other names for all that it defines, but for those that pytest or a string goes by."""
    nodes = list(ast.walk(tree := ast.parse(source)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    fixed = {node.value for node in nodes if isinstance(node, ast.Constant)}
    fixed |= {node.arg for node in nodes if isinstance(node, ast.arg | ast.keyword)}
    fixed |= {node.attr for node in nodes if isinstance(node, ast.Attribute)} - {"shows", "collect"}
    words = itertools.cycle(["assert_close", "check", "fail", "update", "perf_counter", "thing"])
    names = sorted(name for name in own - fixed if not name.startswith(("test_", "Test", "__")))
    new = {name: f"{word}_{number}" for number, (name, word) in enumerate(zip(names, words, strict=False))}
    for node in nodes:
        for field in ("name", "id", "attr"):
            if getattr(node, field, None) in new:
                setattr(node, field, new[getattr(node, field)])
        if isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [new.get(name, name) for name in node.names]
    return ast.unparse(tree)


@pytest.mark.parametrize("python", [None], indirect=True)
def test_names_change_no_verdict(rows_of, tmp_path):
    suite = tmp_path / "test_renamed.py"
    suite.write_text(renamed(VERDICTS.read_text()))
    assert "check_with_report" not in suite.read_text()
    rows = rows_of(suite, "--on", "virtual", "--gpu", "h100")
    verdicts = {(row["test"].split("::")[1], row["status"]) for row in rows}
    assert verdicts == {("TestPasses", "pass"), ("TestFails", "fail"), ("TestInconclusive", "inconclusive")}
