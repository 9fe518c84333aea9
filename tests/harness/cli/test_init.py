import pytest

from triton_matrix.config import settings

PROJECT = '[project]\nname = "kernels"  # für alle\nversion = "1"\noptional-dependencies.test = ["einops"]'


def contents(root):
    return {file: file.read_bytes() for file in root.rglob("*") if file.is_file()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_settings_are_appended_in_the_files_own_form(project, command, encoding, newline):
    before = PROJECT.replace("\n", newline).encode(encoding)
    (project / "pyproject.toml").write_bytes(before)
    assert command("init").code == 0
    after = (project / "pyproject.toml").read_bytes()
    assert after.startswith(before)
    assert after.decode(encoding).count("\n") == after.decode(encoding).count(newline)
    loaded = settings.load(project)
    assert (loaded.paths, loaded.extras) == (("tests",), ("test",))


def test_nothing_is_overwritten(project, command):
    (project / "noxfile.py").write_text("# mine\n")
    assert "add_sessions()" in command("init", "--ci").out
    assert (project / "noxfile.py").read_text() == "# mine\n"
    (project / ".github/workflows/triton-matrix-full.yml").write_text("# edited\n")
    before = contents(project)
    assert command("init", "--ci").code == 0
    assert contents(project) == before


def test_phases_join_existing_settings_and_each_can_be_planned(configure, command, planned, project):
    configure("triton = [3.1, 3.2]")
    command("init", "--ci")
    assert {cell["triton"] for cell in planned("--phase", "pinned")} == {"3.2.0"}
    assert all(planned("--phase", name) for name in settings.load(project).phases)


def test_a_file_that_cannot_be_extended_is_left_alone(project, command):
    (project / "pyproject.toml").write_text("tool = {ruff = {}}\n")
    before = contents(project)
    assert command("init").code == 2
    assert contents(project) == before


def depending_on(*requirements):
    return {"pyproject.toml": f"[project]\nname = 'kernels'\nversion = '1'\ndependencies = {list(requirements)}"}


@pytest.mark.parametrize(
    ("files", "tritons", "pinned"),
    [
        (depending_on("triton"), ("3.7", "3.8", "3.9"), "3.9.0"),
        (depending_on("triton==2.1.0"), ("3.7", "3.8", "3.9"), "3.9.0"),
        (depending_on("triton>=3.0; sys_platform == 'linux'"), ("3.0", "3.8", "3.9"), "3.9.0"),
        (depending_on("Triton>=3.2,<3.4"), ("3.2", "3.3"), "3.3.1"),
        (depending_on("triton==3.3.0"), ("3.3.0",), "3.3.0"),
        (depending_on("triton>=3.1", "torch==2.8.0+cu128"), ("3.1", "3.8", "3.9"), "3.4.0"),
        (depending_on("triton", "torch>=2.4,<2.7"), ("3.0", "3.1", "3.2"), "3.2.0"),
        (depending_on("torch==2.6.0+cu124"), ("3.2",), "3.2.0"),
        (depending_on("triton==3.1.0; sys_platform == 'darwin'", "triton>=3.8"), ("3.8", "3.9"), "3.9.0"),
        (depending_on("triton>=3.8") | {"requirements-docs.txt": "torch==2.4.0"}, ("3.8", "3.9"), "3.9.0"),
        ({"setup.cfg": "[options]\ninstall_requires = triton>=3.1,<3.3"}, ("3.1", "3.2"), "3.2.0"),
        ({"setup.py": "raise SystemExit(setup(install_requires=['triton<3.2']))"}, ("3.0", "3.1"), "3.1.0"),
        ({"requirements.txt": "-e .\n# triton==3.0.0\ntriton==3.2.0  # tested"}, ("3.2",), "3.2.0"),
        (
            depending_on("triton>=3.4") | {"uv.lock": "[[package]]\nname = 'triton'\nversion = '3.5.0'"},
            ("3.4", "3.8", "3.9"),
            "3.5.0",
        ),
    ],
)
def test_it_starts_from_the_declared_range_and_the_pin(project, command, planned, files, tritons, pinned):
    for name, text in files.items():
        (project / name).write_text(text)
    assert command("init", "--ci").code == 0
    assert settings.load(project).triton == tritons
    assert {cell["triton"] for cell in planned("--phase", "pinned")} == {pinned}
