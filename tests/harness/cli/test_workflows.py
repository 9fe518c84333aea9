import os
import re
import shutil
import subprocess
import sys

import kernel_project
import pytest
import yaml
from workflow_runner import GitHub

PULL_REQUEST = ".github/workflows/triton-matrix-pull-request.yml"
PHASE = ".github/workflows/triton-matrix-phase.yml"

needs_jq = pytest.mark.skipif(not shutil.which("jq"), reason="needs jq, which GitHub's runners have")


def pull_request_from(repository):
    head = {"repo": {"full_name": repository}}
    return {"event_name": "pull_request", "repository": "us/kernels", "event": {"pull_request": {"head": head}}}


@pytest.fixture
def repository(project, configure, command):
    """Commits the kernel project with these settings and with what `init --ci` writes."""

    def create(settings):
        kernel_project.write(project)
        configure(settings)
        assert command("init", "--ci").code == 0
        kernel_project.commit(project)
        return project

    return create


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint (conda-forge)")
def test_the_workflows_pass_actionlint(repository):
    linted = subprocess.run(["actionlint"], cwd=repository(""), capture_output=True, text=True, check=False)
    assert (linted.returncode, linted.stdout) == (0, "")


def test_the_action_as_generated_installs_this_harness_over_an_earlier_one(repository, project, tmp_path):
    (project / ".gitignore").write_text("*.whl\n")
    clone = tmp_path / "clone"
    kernel_project.git(repository(""), "clone", ".", str(clone))
    _, step = yaml.safe_load((clone / ".github/actions/triton-matrix/action.yml").read_text())["runs"]["steps"]
    earlier = tmp_path / "triton-matrix" / "left-by-an-earlier-job"
    earlier.parent.mkdir()
    earlier.touch()
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | step["env"]
    variables |= {"RUNNER_TEMP": str(tmp_path), "RUNNER_TOOL_CACHE": str(tmp_path), "PIP_COMPILE": "0"}
    variables |= {"GITHUB_PATH": str(tmp_path / "path"), "GITHUB_ENV": str(tmp_path / "env")}
    variables["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    subprocess.run(["bash", "-e", "-c", step["run"]], cwd=clone, env=variables, check=True)
    assert not earlier.exists()
    installed = f"{(tmp_path / 'path').read_text().strip()}/triton-matrix"
    plan = subprocess.check_output([installed, "plan", "--bundled"], cwd=clone, env=variables, text=True)
    assert f"in {earlier.parent}" in plan


def test_no_workflow_hands_secrets_or_a_writing_token_to_a_pull_request(repository):
    files = list(repository("").glob(".github/workflows/*.yml"))
    assert files
    for file in files:
        text = file.read_text()
        assert not re.search("secrets|pull_request_target|workflow_run", text)
        assert "permissions:\n  contents: read" in text
        assert ": write" not in text or not re.search("pull_request|workflow_call", text)


@needs_jq
@pytest.mark.parametrize(("origin", "reached"), [("stranger/kernels", False), ("us/kernels", True)])
def test_a_fork_reaches_no_self_hosted_runner_even_if_its_phases_ask(repository, tmp_path, origin, reached):
    root = repository('triton = "3.6"\nphases.cpu = {on = "hardware", gpu = "h100"}')
    github = GitHub(root, tmp_path, pull_request_from(origin), lose="triton-*")
    github.workflow(PHASE, {"phase": "cpu"})
    assert any("self-hosted" in runner for _, runner, _ in github.ran) == reached
    assert "left no results" in github.summary


@needs_jq
def test_a_pull_request_goes_through_its_phases_in_order(repository, environment, tmp_path):
    root = repository(f'python = "{environment()}"\ngpu = "h100"')
    settings = root / "pyproject.toml"
    settings.write_text(settings.read_text().replace('["a100", "h100"]', '["h100"]'))
    kernel_project.commit(root)
    kernel_project.git(root, "switch", "--create", "change")
    (root / "tests" / "doubling.py").write_text(kernel_project.KERNEL.replace("2 * ", "2.0 * "))
    kernel_project.commit(root)

    github = GitHub(root, tmp_path, pull_request_from("us/kernels"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")  # the GPU runner has lost its GPU, which must not pass for green
        assert github.workflow(PULL_REQUEST) == {"changed": "success", "cpu": "success", "gpu": "failure"}, github.log
    assert [name for name, _, good in github.ran if not good] == ["merge"], github.log
    assert github.ran[-2][1] == "['self-hosted', 'h100']"
    assert "compiles" in github.summary
    assert "has no h100" in github.summary
    assert list((tmp_path / "caches").glob("triton-matrix%*/0/*")), "no compiles were carried over"


@needs_jq
def test_the_schedule_audits_a_new_triton_and_proposes_the_faq(repository, environment, tmp_path, monkeypatch):
    root = repository('triton = "3.6.0"\ntorch = "2.10.0"\ngpu = "h100"')
    (root / "tests" / "doubling.py").write_text(
        kernel_project.KERNEL + "    tl.make_block_ptr(x, (N,), (1,), (0,), (N,), (0,))\n"
    )
    kernel_project.commit(root)
    (tmp_path / "gh").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/gh.log\n')
    (tmp_path / "gh").chmod(0o755)
    monkeypatch.setenv("TRITON_MATRIX_CACHE", str(environment().parents[3]))

    event = {"event_name": "schedule", "token": "none"}
    github = GitHub(root, tmp_path, event, shared_cache=True, matrices={"audit": {"candidate": ["3.9.0"]}})
    results = github.workflow(".github/workflows/triton-matrix-audit.yml")
    assert results == {"audit": "failure", "matrix": "success", "faq": "success"}, github.log
    assert "Block pointers have been removed" in github.summary
    assert "3.6.0" in kernel_project.git(root, "show", "triton-matrix-faq:FAQ.md")
    assert "pr create" in (tmp_path / "gh.log").read_text()
