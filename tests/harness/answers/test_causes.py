import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stored_runs import MMA, MMA_TEXT, cell, crashed, failed, kernel, passed, write

from triton_matrix.analysis import config_conditions
from triton_matrix.reports import cause_text

A, B, C = (f"test_ops.py::test_{name}" for name in "abc")
TOO_BIG = "out of resource: shared memory, Required: {}, Hardware limit: 101376."


def causes(ask, results):
    return ask("report", results, "--format", "json").json["causes"]


def test_one_assertion_is_one_cause_across_tests_kernels_builds_and_kinds(ask, results):
    elsewhere = MMA.replace("/project/", "/tmp/build-7/").replace(":47:", ":52:").replace("!mma", "a || b")
    write(results, cell("3.0.0"), crashed(A), crashed(B, name="other"))
    write(
        results, cell("3.1.0"), failed(A, "compile", elsewhere, kernel("compile", elsewhere, config={"num_warps": 8}))
    )
    (cause,) = causes(ask, results)
    assert (cause["headline"], cause["tests"], cause["only_with"]) == (MMA_TEXT, [A, B], ["num_warps >= 8"])
    assert [(each["name"], each["file"], each["line"]) for each in cause["kernels"]] == [
        ("matmul", "ops/matmul.py", 12),
        ("other", "ops/matmul.py", 12),
    ]
    assert "https://github.com/triton-lang/triton/issues/4418" in cause["threads"]


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("ValueError: bad at 0x7f3a in /tmp/a1/k.py:3", "ValueError: bad at 0x55ee in /home/b/c/k.py:41", True),
        ("RuntimeError: shape [2, 3] is wrong", "RuntimeError: shape [128, 64, 1] is wrong", True),
        ('loc("/a/b.py":3:4): error: bad tensor<64x32xf16>', 'loc("/c/d.py":9:1): error: bad tensor<16x16xf16>', True),
        ("Unsupported conversion from f32 to f8", "Unsupported conversion from bf16 to f8", False),
        ("KeyError: 'kpack'", "KeyError: 'waves_per_eu'", False),
    ],
)
def test_paths_addresses_and_sizes_do_not_split_a_cause(ask, results, one, other, same):
    write(results, cell(), failed(A, "error", one), failed(B, "error", other))
    assert len(causes(ask, results)) == (1 if same else 2)


def test_an_id_does_not_depend_on_what_else_failed(ask, results, tmp_path):
    write(results, cell(), crashed(A))
    write(tmp_path / "other", cell("3.1.0", "h800"), failed(A), failed(B), crashed(C, name="other"))
    assert causes(ask, results)[0]["id"] in [cause["id"] for cause in causes(ask, tmp_path / "other")]


def test_wrong_values_are_grouped_by_kernel_and_the_largest_cause_comes_first(ask, results):
    wrong = [
        failed(test, "mismatch", f"{test} is off", kernel(name=name))
        for test, name in zip((A, B, C), "xyy", strict=True)
    ]
    write(results, cell(evidence="hardware"), *wrong)
    assert [cause["tests"] for cause in causes(ask, results)] == [[B, C], [A]]


def test_wrong_values_are_traced_to_the_configs_of_a_tests_only_kernel(ask, results):
    narrow, wide = (kernel(config={"BLOCK_K": size, "num_warps": 4}) for size in (16, 32))
    several = failed(C, "mismatch", "off", kernel(name="x"), kernel(name="y"))
    write(results, cell(evidence="hardware"), failed(A, "mismatch", "off", narrow), passed(B, wide), several)
    out = ask("report", results).out
    assert "only with BLOCK_K <= 16" in out and "in one of x (ops/matmul.py:12) and y" in out


def test_two_device_faults_in_one_kernel_are_two_causes(ask, results):
    messages = {A: "illegal memory access at byte 12", B: "illegal memory access at byte 40", C: "assert triggered"}
    write(results, cell(gpu="cpu"), *(failed(test, "device-fault", text, kernel()) for test, text in messages.items()))
    assert [cause["tests"] for cause in causes(ask, results)] == [[A, B], [C]]


def test_a_test_that_hits_two_faults_is_in_both_causes(ask, results):
    write(results, cell(), failed(A, "crash", MMA, kernel("compile", "bad layout", name="x"), kernel("crash", MMA)))
    found = {cause["headline"]: cause for cause in causes(ask, results)}
    assert set(found) == {MMA_TEXT, "bad layout"}
    assert ask("report", results, "--format", "csv").rows[0]["cause"] == found[MMA_TEXT]["id"]


def test_configs_that_the_autotuner_or_the_caller_got_past_are_not_blamed(ask, results):
    dropped, caught = (kernel(outcome, TOO_BIG.format(2**18)) for outcome in ("dropped", "resources"))
    write(results, cell(), failed(A, "error", "KeyError: 'x'", dropped, caught, kernel()), passed(B, dropped, kernel()))
    assert [(cause["kind"], cause["kernels"]) for cause in causes(ask, results)] == [("error", [])]


def test_an_autotuner_left_with_nothing_blames_every_config(ask, results):
    configs = [kernel("dropped", TOO_BIG.format(size), config={"BLOCK": size}) for size in (2**17, 2**18)]
    write(results, cell(), failed(A, "resources", TOO_BIG.format(2**17), *configs))
    (cause,) = causes(ask, results)
    assert len(cause["kernels"][0]["failing_configs"]) == 2


@pytest.mark.parametrize(
    ("triton", "gpu", "tied"), [("3.7.1", "h800", True), ("3.6.0", "h800", False), ("3.7.1", "a100", False)]
)
def test_a_generic_message_names_a_thread_only_where_gpu_and_version_agree(ask, results, triton, gpu, tied):
    fault = failed(A, "device-fault", "CUDA error: an illegal memory access was encountered")
    write(results, cell(triton, gpu, "hardware"), fault)
    assert bool(causes(ask, results)[0]["threads"]) == tied


def test_users_add_signatures_in_their_settings(ask, results, tmp_path):
    write(results, cell(), failed(A, "error", "ValueError: our own trouble"))
    table = "[[tool.triton-matrix.signatures]]\ncontains = 'own trouble'\nworkaround = 'set FOO=1'\n"
    (tmp_path / "pyproject.toml").write_text(table)
    assert "workaround: set FOO=1" in ask("report", results).out
    (tmp_path / "pyproject.toml").write_text(table + "thread = 'a/b#1'")
    assert "entry 1: unknown setting 'thread'; did you mean 'threads'?" in ask("report", results).err


def test_one_cause_can_be_shown_whole(ask, results):
    write(results, cell(), crashed(A))
    name = causes(ask, results)[0]["id"]
    out = ask("report", results, "--cause", name[:5]).out
    assert MMA in out and "BLOCK=64, num_warps=16" in out and "num_warps=4" not in out
    assert f"did you mean '{name}'" in ask("report", results, "--cause", "nothing").err


def test_two_conditions_are_found_where_one_is_not_enough():
    configs = [{"num_stages": stages, "dtype": dtype} for stages in (1, 2, 3, 4) for dtype in ("fp16", "fp32")]
    failing = [config for config in configs if config["num_stages"] > 2 and config["dtype"] == "fp32"]
    conditions = config_conditions.separate(failing, [config for config in configs if config not in failing])
    assert cause_text.only_with(conditions) == "only with num_stages >= 3 and dtype = fp32"


configs = st.lists(
    st.dictionaries(st.sampled_from("abc"), st.sampled_from([1, 2, 8, 0.5, "x", None, True])), max_size=6
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(configs, configs)
def test_a_condition_holds_for_every_failing_config_and_rules_out_a_passing_one(failing, passing):
    for condition in config_conditions.separate(failing, passing):
        assert all(map(condition.holds, failing))
        assert not all(map(condition.holds, passing))
