"""The wheel, installed away from the checkout."""

import json
import os
import subprocess
import sys

import kernel_project
import uv
import yaml

from triton_matrix.config import shipped


def test_the_installed_wheel_runs_a_users_suite_and_holds_the_bundled_one(project, environment, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def run(*words):
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    venv = tmp_path / "venv"
    run(uv.find_uv_bin(), "build", "--wheel", "--out-dir", tmp_path, shipped.root())
    run(uv.find_uv_bin(), "venv", "--python", sys.executable, venv)
    run(uv.find_uv_bin(), "pip", "install", "--python", venv, *tmp_path.glob("*.whl"))
    installed = venv / "bin" / "triton-matrix"

    kernel_project.write(project)
    run(installed, "init", "--ci")
    assert yaml.safe_load((project / ".github/actions/triton-matrix/action.yml").read_text())["runs"]
    assert "compiles" in run(installed, "run", "--python", environment(), "--gpu", "h100", "--on", "virtual")

    bundled = json.loads(run(installed, "plan", "--bundled", "--format", "json"))
    assert bundled["root"].startswith(str(venv))
    sources = {file.relative_to(shipped.root()) for file in (shipped.root() / "tests/kernels").rglob("*.*")}
    assert sources
    assert all(os.path.exists(f"{bundled['root']}/{file}") for file in sources if "__pycache__" not in file.parts)
