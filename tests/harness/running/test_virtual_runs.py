import pytest

from triton_matrix.config import gpus
from triton_matrix.environments import building
from triton_matrix.plan import choosing
from triton_matrix.plan.cells import Device, Plan, PlannedCell
from triton_matrix.running import matrix
from triton_matrix_probe.contract import tiers

CAUGHT_AT_IMPORT = """
import contextlib, test_launches
with contextlib.suppress(Exception):
    test_launches.chain(num_warps=8)
"""


@pytest.fixture(scope="module")
def old(new_project):
    project = new_project("3.1.0").copy("sample_launches.py")
    project.write("test_import.py", CAUGHT_AT_IMPORT)
    project.run(gpu="b200,a770,h100")
    return project


@pytest.fixture(scope="module")
def new(new_project):
    project = new_project("3.9.0").copy("sample_launches.py")
    project.run(gpu="mi300x,h100")
    return project


ON_EVERY_TRITON = {
    "test_plain": ("pass", None),
    "test_an_argument_that_is_only_read_keeps_its_values": ("pass", None),
    "test_too_deep": ("fail", "resources"),
    "test_fallback_that_is_remembered[1]": ("pass", None),
    "test_fallback_that_is_remembered[2]": ("pass", None),
    "test_best_config_is_one_that_fits": ("pass", None),
    "test_error_in_the_source": ("fail", "compile"),
    "test_call_that_is_not_inlined": ("pass", None),
    "test_hook_sees_the_error_of_a_config": ("pass", None),
    "test_one_config_is_ruled_out_and_the_other_too_deep": ("fail", "compile"),  # the first is then launched
    "test_a_kernel_of_a_hook_is_no_config": ("fail", "resources"),
    "test_repeating_what_a_fixture_caught": ("fail", "resources"),
    "test_step_two_needs_step_one_and_falls_back": ("pass", None),
    "test_cpu_tensor": ("fail", "error"),
    "test_too_many_threads": ("fail", "resources"),
    "test_tall_grid": ("fail", "resources"),
    "test_reading_the_compiled_kernel": ("pass", None),
    "test_xfail_that_fails": ("skip", None),
    "test_xfail_that_may_fail_on_a_gpu": ("inconclusive", None),
    "test_rule": ("unsupported", None),
}


@pytest.mark.parametrize("triton", ["old", "new"])
def test_verdicts(request, triton):
    results = request.getfixturevalue(triton).results()
    assert {test: (results[test].status, results[test].kind) for test in ON_EVERY_TRITON} == ON_EVERY_TRITON


def test_an_abort_fails_just_the_tests_that_reach_it(old, new):
    crashed = {test for test, result in old.results().items() if result.kind == "crash"}
    assert crashed == {test for test in old.results() if "abort" in test} | {"test_import.py"}
    assert all("only supported on Ampere" in old.results()[test].message for test in crashed)
    assert new.results()["test_abort"].status == "pass"
    assert old.code == 1


def test_the_config_that_aborts_is_named_and_later_kernels_are_still_compiled(old):
    kernels = old.kernels("test_launch_after_an_abort")
    outcomes = [(kernel.name, kernel.config["num_warps"], kernel.outcome) for kernel in kernels]
    assert outcomes == [("chained_dots", 4, "ok"), ("chained_dots", 8, "crash"), ("double", 4, "ok")]
    assert any("chained_dots" in kernel.reproducer for kernel in old.cell().kernels())


@pytest.mark.parametrize("user", [1, 2])
def test_what_an_autotuner_remembers_hides_no_config(new, user):
    kernels = new.kernels(f"test_every_config_for_every_test[{user}]")
    assert {kernel.config["N"]: kernel.outcome for kernel in kernels} == {2048: "dropped", 64: "ok", 32: "ok"}


def test_a_kernel_is_described_alike_on_every_triton(old, new):
    (one,), (other,) = old.kernels("test_plain"), new.kernels("test_plain")
    for kernel in (one, other):
        assert (kernel.name, kernel.file, kernel.signature) == (
            "increment",
            "little_kernels.py",
            "x:*fp32:16, out:*fp32:16",
        )
        assert kernel.config == {"N": 64, "num_warps": 4, "num_stages": 3}
        assert kernel.registers > 0 and kernel.spills == 0 and kernel.seconds > 0


def test_an_error_in_the_source_points_at_its_line(new):
    (kernel,) = new.kernels("test_error_in_the_source")
    assert "tl.arange(0, 3)" in (new.root / kernel.file).read_text().splitlines()[kernel.line - 1]
    assert "power of 2" in kernel.message


@pytest.mark.parametrize("triton", ["old", "new"])
def test_an_error_in_the_back_end_points_at_its_line(request, triton):
    project = request.getfixturevalue(triton)
    (kernel,) = project.kernels("test_error_in_the_back_end")
    assert "bogus.b32" in (project.root / kernel.file).read_text().splitlines()[kernel.line - 1]
    assert kernel.message == "ptxas error : Not a name of any known instruction: 'bogus'"


def test_a_pass_without_a_launch_does_not_count(new):
    assert new.results()["test_no_launch"].status == "pass"
    assert not new.results()["test_no_launch"].counts


@pytest.mark.parametrize(("gpu", "reason"), [("b200", "cannot compile for sm_100"), ("a770", "no back end")])
def test_a_gpu_that_the_toolchain_cannot_target_is_unsupported(old, gpu, reason):
    results = old.results(gpu)
    assert results.keys() >= ON_EVERY_TRITON.keys()
    assert all(result.status == "unsupported" and reason in result.message for result in results.values())


def test_amd_has_limits_of_its_own_and_says_that_torch_stood_in(new):
    results = new.results("mi300x")
    assert (results["test_plain"].status, results["test_tall_grid"].status) == ("pass", "pass")
    assert "65536" in results["test_too_deep"].message
    assert new.cell("mi300x").about.torch_stand_in and not new.cell().about.torch_stand_in


def test_the_interpreter_checks_values_with_one_config(new_project):
    project = new_project().copy("sample_launches.py")
    project.edit("little_kernels.py", "tl.constexpr(1)", "tl.constexpr(2)")
    results = project.run("--", "-k", "plain or every_config or source or cpu_tensor", on="interpreter")
    assert {test: result.kind or result.status for test, result in results.items()} == {
        "test_plain": "mismatch",
        "test_every_config_for_every_test[1]": "pass",
        "test_every_config_for_every_test[2]": "pass",
        "test_error_in_the_source": "compile",
        "test_cpu_tensor": "error",
    }
    assert [kernel.config["N"] for kernel in project.kernels("test_every_config_for_every_test[1]")] == [64]


@pytest.mark.parametrize("triton", ["3.2.0", "3.9.0"])
def test_the_machine_code_is_that_of_tritons_own_compile(new_project, triton):
    project = new_project(triton).copy("sample_same_code.py")
    # Each GPU then keeps one worker. An older Triton's first compile in a process gives other code than its later ones.
    project.run("--jobs", "2", gpu="h100,mi300x")
    for gpu in ("h100", "mi300x"):
        assert [result.log or result.status for result in project.results(gpu).values()] == ["pass"] * 6


def test_compiling_ahead_of_a_real_gpu_fills_the_store(new_project):
    project = new_project("3.2.0").copy("sample_launches.py")
    gpu, spec = gpus.find("h100"), choosing.existing(project.python)
    devices = (Device(gpu=gpu, driver="", visibility={}),)
    plan = Plan(
        root=project.root,
        paths=("test_launches.py::test_plain",),
        pytest_args=(),
        requirements=(),
        cells=(PlannedCell(environment=spec, target=gpu, tier=tiers.HARDWARE, executors=devices),),
        out=project.out,
        cache=project.cache,
        jobs=2,
        compile_only=True,
    )
    assert matrix.run(plan, lambda spec: building.prepare(spec, project.cache)) == []
    assert len(project.binaries()) == 2
