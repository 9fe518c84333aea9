import kernel_project


def test_with_nothing_built_it_builds_nothing_and_calls_nothing_ready(command, tmp_path):
    code, out, _ = command("doctor")
    assert code == 0
    assert "not checked: no environment is built" in out
    assert "ready" not in out
    assert not (tmp_path / "cache").exists()


def test_it_names_what_the_tests_lack(command, project, environment):
    kernel_project.write(project)
    for name in ("one", "two"):
        (project / "tests" / f"test_{name}.py").write_text("import absent_library.layers")
    (project / "tests" / "test_optional.py").write_text("import pytest\npytest.importorskip('absent_option')")
    code, out, _ = command("doctor", "--python", environment())
    assert code == 3
    assert "tests         2 collected" in out
    assert "tests/test_one.py and 1 other did not load: ModuleNotFoundError: No module named 'absent_library'" in out
    assert "install the package that has absent_option" in out
    assert "ready" not in out


def test_it_collects_in_a_built_environment_on_a_virtual_gpu_and_runs_nothing(
    command, configure, project, environment, monkeypatch
):
    monkeypatch.setenv("TRITON_MATRIX_CACHE", str(environment().parents[3]))
    configure('triton = "3.6"')
    (project / "tests" / "test_kernels.py").write_text(
        "import pytest, torch\n"
        "assert torch.cuda.get_device_capability()\n"
        "@pytest.fixture(scope='session')\n"
        "def costly(): open('ran', 'w').close()\n"
        "def test_it(costly): open('ran', 'w').close()\n"
    )
    code, out, _ = command("doctor")
    assert (code, "1 collected with Triton 3.6.0" in out, "virtual       ready" in out) == (0, True, True), out
    assert not (project / "ran").exists()
    assert not (project / "matrix-results").exists()
