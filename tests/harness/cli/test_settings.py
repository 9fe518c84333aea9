import pytest

from triton_matrix.config import settings
from triton_matrix_probe.tiles import RULES_VARIABLE

SAMPLE = '# für Kerne\n[tool.triton-matrix]\ntriton = ["3.1", "3.2"]\ntorch = "2.10"\ngpu = ["h100", "rtx4090"]\n'


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace('"2.10"', "2.10").replace('["3.1", "3.2"]', "[3.1, 3.2]").encode(),
        SAMPLE.replace('["h100", "rtx4090"]', '["H100", 4090]').encode(),
        SAMPLE.replace('["h100", "rtx4090"]', '"h100, RTX 4090"').encode(),
    ],
    ids=["bom", "utf-16", "crlf", "numbers", "case", "commas"],
)
def test_settings_mean_the_same_however_they_were_saved(project, planned, content):
    (project / "pyproject.toml").write_bytes(content)
    assert [(cell["triton"], cell["torch"], cell["gpu"]) for cell in planned()] == [
        (triton, "2.10.0", gpu) for triton in ("3.1.0", "3.2.0") for gpu in ("h100", "rtx4090")
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('tritons = ["3.2"]', "did you mean 'triton'"),
        ("compile_timeout = 5", "did you mean 'compile-timeout'"),
        ('gpus = ["h100"]', "did you mean 'gpu'"),
        ('gpu = ["h1000"]', "did you mean 'h100'"),
        ("gpu = []", "gpu: expected at least one value"),
        ('on = "virtaul"', "did you mean 'virtual'"),
        ('paths = ["test"]', "did you mean 'tests'"),
        ("jobs = 0", "jobs: expected a whole number above 0"),
        ("test-timeout = nan", "test-timeout: expected a number"),
        ('each-config = "yes"', "expected true or false"),
        ("cache-limit = 50", 'a size such as "50GB"'),
        ("python-version = 3.1", "from 3.9 on"),
        ("env = {DEBUG = true}", "DEBUG: expected text or a number"),
        ('extras = ["test"]', "unknown extra 'test'"),
        ('with = ["numpy<<2"]', "is not a requirement"),
        ("cells = {triton = 3.1}", "double brackets"),
        ('cells = [{gpu = "h1000"}]', "entry 1: gpu: unknown GPU 'h1000'"),
        ("phases.pr.gpus = 1", "phases: pr: unknown setting 'gpus'"),
        ("gpus.lab = {arch = 'sm_90'}", "give processors and memory-gib"),
        ("gpus.lab = {like = 'h100', arch = 'sm_130'}", "shared-bytes must be given"),
        ("slurm.partition = 'a'", "-partition'"),
        ("tile-rules.nonsense = 1", "nonsense"),
        ("triton = [", "is not valid TOML"),
        ('gpu =\N{NO-BREAK SPACE}"h100"', "line 2, column 6); the character there is NO-BREAK SPACE"),
        ("gpu = \N{LEFT DOUBLE QUOTATION MARK}h100", "the character there is LEFT DOUBLE QUOTATION MARK"),
    ],
)
def test_a_bad_setting_gets_one_line(configure, command, text, message):
    configure(text)
    code, out, err = command("plan")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


@pytest.mark.parametrize(
    "heading", ["tool.triton_matrix", "tool.Triton-Matrix", "tools.triton-matrix", "triton-matrix"]
)
def test_settings_under_a_misspelt_heading_are_not_ignored(project, command, heading):
    (project / "pyproject.toml").write_text(f'[{heading}]\ngpu = "t4"\n')
    assert "did you mean [tool.triton-matrix]" in command("plan").err


def test_a_legacy_encoding_is_named(project, command):
    (project / "pyproject.toml").write_bytes(SAMPLE.encode("cp1252"))
    assert "line 1: not valid utf-8" in command("plan").err


def test_python_version_typed_as_a_number_keeps_its_zero(configure, project):
    configure("python-version = 3.10")
    assert settings.load(project).python_version == "3.10"


def test_flags_override_a_phase_which_overrides_the_settings(configure, select):
    configure('gpu = "t4"\njobs = 1\ntest-timeout = 1\nphases.pr = {jobs = 2, test-timeout = 2}')
    plan = select("--phase", "pr", "--test-timeout", "3")
    assert (plan.cells[0].target.id, plan.jobs, plan.test_timeout) == ("t4", 2, 3)


def test_requirements_and_pytest_arguments_add_up(configure, select):
    configure('with = ["numpy>=1,<2"]\npytest-args = "-m \'not slow\'"')
    plan = select("--with", "einops", "--", "-k", "dot")
    assert plan.cells[0].environment.requirements == ("numpy>=1,<2", "einops")
    assert plan.pytest_args == ("-m", "not slow", "-k", "dot")


def test_settings_count_from_the_root_and_flags_from_here(configure, select, project, monkeypatch):
    configure('paths = "tests/test_*.py"\nout = "kept"')
    monkeypatch.chdir(project / "tests")
    assert (select().root, select().paths, select().out) == (project, ("tests/test_kernels.py",), project / "kept")
    plan = select("test_kernels.py::test_dot[a/b]", "--out", "here")
    assert (plan.paths, plan.out) == (("tests/test_kernels.py::test_dot[a/b]",), project / "tests" / "here")


def test_the_tests_own_project_outranks_the_current_one(configure, select, project, tmp_path):
    configure('gpu = "t4"')
    other = tmp_path / "library"
    (other / "tests").mkdir(parents=True)
    assert select(other / "tests").root == project
    (other / "setup.py").touch()
    assert (select(other / "tests").root, select(other / "tests").paths) == (other, ("tests",))


def test_settings_above_the_repository_are_not_ours(project):
    (project.parent / "pyproject.toml").write_text('[tool.triton-matrix]\ngpu = "t4"\n')
    assert settings.load(project).gpu == ()


def test_users_add_gpus_releases_and_tile_rules(configure, select):
    configure(
        'gpus.lab = {like = "h100", shared-bytes = 1000}\nreleases.torch."2.30.0" = {triton = "3.20.0"}\n'
        "tile-rules.shared-bytes.gfx942 = 1000"
    )
    (cell,) = select("--gpu", "LAB", "--triton", "3.20").cells
    assert (cell.target.arch, cell.target.shared_bytes, cell.environment.torch) == ("sm_90", 1000, "2.30.0")
    assert "gfx942" in cell.variables[RULES_VARIABLE]


def test_a_slip_in_the_expectations_stops_a_run_before_it_starts(project, command, tmp_path):
    (project / "expectations.toml").write_text("[[compile]]\nnonsense = 1\n")
    code, _, err = command("run")
    assert code == 2
    assert "expectations.toml" in err
    assert not (tmp_path / "cache").exists()
