"""The bundled suite's config files, rules and selection. None of this needs torch or Triton."""

import fnmatch
import importlib
import subprocess
import sys

import pytest

from triton_matrix.config import gpus


@pytest.fixture
def cases(suite, monkeypatch):
    """The copy's own `kernel_suite.cases`, imported afresh."""
    monkeypatch.syspath_prepend(suite)
    yield importlib.import_module("kernel_suite.cases")
    for name in [name for name in sys.modules if name.partition(".")[0] == "kernel_suite"]:
        del sys.modules[name]


def ids(cases, name):
    return [case.id for case in cases.load(name)]


def test_one_line_adds_a_dtype_and_one_adds_its_cases(cases, edit):
    edit("cases/dtypes.toml", "\nint32 =", '\nfp64 = {torch="float64", kind="fp64", exact=9, exact_sum=9}\nint32 =')
    edit("cases/stream_k.toml", "small = [", """small = [
        {dtype="fp64_fp64", layout=["RRC", "ccc"], shape=[[5, 6, 7]], warps=2, strategy="atomic", launch="persistent"},
    """)  # fmt: skip
    assert ids(cases, "stream_k")[:3] == [
        "fp64_fp64-rrc-5x6x7-tile64x64x32-warps2-programs7-atomic-persistent",
        "fp64_fp64-ccc-5x6x7-tile64x64x32-warps2-programs7-atomic-persistent",
        "fp16_fp16-rcr-256x256x128-tile64x64x32-programs7-atomic-persistent",
    ]


def test_a_file_saved_on_windows_gives_the_same_cases(cases, suite):
    before = ids(cases, "matmul")
    path = suite / "cases/matmul.toml"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    cases.load.cache_clear()
    assert ids(cases, "matmul") == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('tile = "16x64x64"', 'tiles = "16x64x64"', "small table 5: unknown key 'tiles'"),
        ('tile = "16x64x64"', 'tile = "24x64x64"', "small table 5: tile: 24 is not a power of two"),
        ('tile = "16x64x64"', 'tile = "8x64x64"', "small table 5: tile: 8 is below 16"),
        ('tile = "16x64x64"', "tile = []", "small table 5: tile: the list is empty"),
        ('tile = "16x64x64"', "tile = 16x64x64", "line"),
        ('shape = "1x1x1"', 'shape = "1x1"', "small table 3: shape: '1x1' is not three"),
        ('shape = "1x1x1"', "", "small table 3: key 'shape' is missing"),
        ('"fp32_fp32"', '"fp32_float"', "defaults: dtype: 'float' is not one of"),
        ('"fp32_fp32"', '"fp32"', "defaults: dtype: 'fp32' is not OPERANDS_RESULT"),
        ("warps = [4, 8]", "warps = [4, true]", "large table 2: warps: True is not"),
        ("[defaults]", "[default]", "unknown key 'default'"),
    ],
)
def test_a_bad_config_names_its_file_and_key(cases, edit, old, new, message):
    edit("cases/matmul.toml", old, new)
    with pytest.raises(cases.config.ConfigError) as error:
        cases.load("matmul")
    assert "matmul.toml: " in str(error.value)
    assert message in str(error.value)


OCP, FNUZ = ["e4m3_*", "e5m2_*"], ["e4m3fnuz_*", "e5m2fnuz_*"]
NO_FP8 = [*OCP, *FNUZ, "fp8-*"]
RDNA4_LAYOUTS = ["*-2x4x1-*", "*-1x8x1-*", "*-8x1x1-*", "*-4x2x1-*"]
REJECTED = {
    ("sm_70", "sm_75"): [*NO_FP8, "bf16*"],
    ("sm_80", "sm_86", "sm_87", "gfx908", "gfx1030", "gfx1100", "gfx1101", "gfx1102", "gfx1151"): NO_FP8,
    ("sm_89", "sm_90", "sm_100", "sm_103", "sm_110", "sm_120", "sm_121", "gfx1200"): FNUZ,
    ("gfx90a",): [*NO_FP8, *RDNA4_LAYOUTS],
    ("gfx942",): [*OCP, *RDNA4_LAYOUTS, "fp8-*-16x16x16-*", "fp8-*-16x16x128-*", "fp8-*-32x32x64-*"],
    ("gfx950",): [*FNUZ, *RDNA4_LAYOUTS, "fp8-*-16x16x16-*"],
    ("gfx1201",): [*FNUZ, "*-2x2x1-*", "*-1x4x1-*", "*-4x1x1-*"],
}


def test_the_rejected_cases_are_exactly_these(cases):
    rules = importlib.import_module("kernel_suite.rules")
    every = [case for name in cases.FAMILIES for case in cases.load(name)]
    names = [case.id for case in every]
    assert {gpu.arch for gpu in gpus.catalogue() if gpu.vendor != "intel"} == {a for group in REJECTED for a in group}
    for architectures, patterns in REJECTED.items():
        want = {name for pattern in patterns for name in fnmatch.filter(names, pattern)}
        for arch in architectures:
            assert {case.id for case in every if rules.rejection(case, arch)} == want, arch
    assert not [case.id for case in every if rules.rejection(case, "sm_90", interpreted=True)]


@pytest.fixture
def run_pytest(suite):
    """Plain pytest on the suite's conftest and matmul cases, with a test that needs no GPU."""
    (suite / "test_stand_in.py").write_text(
        "import pytest\n"
        "from kernel_suite import cases\n"
        "@pytest.fixture\n"
        "def case(): pytest.skip('unsupported: no GPU')\n"
        "@cases.parametrize('matmul')\n"
        "def test(case): pass\n"
    )

    def run(*arguments, target="test_stand_in.py"):
        command = [sys.executable, "-m", "pytest", "-q", "--strict-markers", "-p", "no:hypothesispytest", target]
        return subprocess.run([*command, *arguments], cwd=suite, capture_output=True, text=True, timeout=600)

    return run


def collected(run_pytest, *arguments, **options):
    lines = run_pytest("--collect-only", *arguments, **options).stdout.splitlines()
    return {line.partition("[")[2].rstrip("]") for line in lines if "::" in line}


def test_groups_markers_and_samples(cases, run_pytest):
    small, large = ({case.id for case in cases.load("matmul") if case.group == group} for group in cases.GROUPS)
    assert collected(run_pytest) == small
    assert collected(run_pytest, "-m", "large and matmul and fp8") == set(fnmatch.filter(large, "e4m3*"))
    assert collected(run_pytest, target=f"test_stand_in.py::test[{min(large)}]") == {min(large)}

    sample = collected(run_pytest, "-m", "large", "--sample=0.1")
    assert sample < large
    assert 0.07 < len(sample) / len(large) < 0.13
    assert collected(run_pytest, "-m", "large and int8", "--sample=0.1") == set(fnmatch.filter(sample, "int8*"))
    assert collected(run_pytest, "-m", "large", "--sample=0.1", "--sample-seed=1") != sample


def test_a_selection_in_which_nothing_ran_is_not_green(run_pytest):
    done = run_pytest("-m", "int8")
    assert "skipped" in done.stdout
    assert done.returncode == pytest.ExitCode.NO_TESTS_COLLECTED


def test_a_bad_config_stops_pytest_with_one_line(run_pytest, edit):
    edit("cases/epilogue.toml", 'shuffle = "sliced"', 'shuffle = "slice"')
    done = run_pytest()
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert done.stderr.strip().endswith("epilogue.toml: defaults: shuffle: 'slice' is not one of sliced, whole")
