"""Against a real one-node Slurm."""

import csv
import os
import shutil
import signal
import subprocess
import sys

import kernel_project
import psutil
import pytest
from stops import STEP, stop_at, times_taken, wait_until

from triton_matrix.config import shipped

pytestmark = pytest.mark.skipif(
    not all(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") for name in ("slurmctld", "slurmd", "munged")),
    reason="needs Debian's slurm-wlm and munge",
)

SUITE = f"""{STEP}
import pytest, torch
from doubling import double

@pytest.mark.parametrize("n", [16, 32, 64])
def test_double(n):
    step(n)
    double[(1,)](torch.ones(n, device="cuda"), n).n_regs  # which waits for the compile, so that it is reported at once
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    script, folder = shipped.root() / "ci" / "slurm" / "one-node.sh", tmp_path_factory.mktemp("slurm")
    subprocess.run(["bash", script, "start", folder], check=True)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
            yield
    finally:
        subprocess.run(["bash", script, "stop", folder], check=True)


@pytest.fixture
def submit(cluster, project, configure, environment, command):
    kernel_project.write(project)
    configure(f'python = "{environment()}"\njobs = 1\nslurm = {{cpu-partition = "cpu", gpu-partition = "gpu"}}')
    started = []

    def start(*flags):
        words = [sys.executable, "-m", "triton_matrix", "run", "--executor", "slurm", *flags]
        started.append(subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.communicate()


def squeue(*flags):
    return subprocess.run(["squeue", "--noheader", *flags], capture_output=True, text=True, check=True).stdout


def rows(command):
    return list(csv.DictReader(command("report", "matrix-results", "--format", "csv").out.splitlines()))


def test_compiling_goes_to_the_cpu_partition_and_hardware_asks_for_its_gpu(submit, command, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    process = submit("--gpu", "h100,b200", "--on", "virtual,hardware", "--cell", "*/virtual,*/h100/hardware")
    output = process.communicate(timeout=600)[0]
    submitted = squeue("--states=all", "--sort=i", "--format=%P %b").splitlines()[-3:]
    assert [line.replace("gres:", "").replace("gres/", "") for line in submitted] == [
        "cpu N/A",
        "cpu N/A",
        "gpu gpu:h100:1",
    ]
    virtual = [(row["gpu"], row["status"]) for row in rows(command) if row["evidence"] == "compiled"]
    assert sorted(virtual) == [("b200", "pass")] * 2 + [("h100", "pass")] * 2, output
    assert {row["gpu"] for row in rows(command) if row["evidence"] == "hardware"} == {"h100"}


def test_a_job_that_slurm_refuses_is_not_run(submit, project):
    (project / "pyproject.toml").write_text((project / "pyproject.toml").read_text().replace('"cpu"', '"nowhere"'))
    process = submit("--gpu", "h100")
    assert "invalid partition" in process.communicate(timeout=600)[0]
    assert process.returncode == 3


def test_ctrl_c_cancels_and_a_preempted_job_resumes(submit, project, command, tmp_path_factory, monkeypatch):
    (project / "tests" / "test_kernels.py").write_text(SUITE)
    steps = tmp_path_factory.mktemp("steps")
    monkeypatch.setenv("STEPS", str(steps))

    def run_until(size, passes):
        # A stopped test would hold back the results that still wait for a spot check.
        process = stop_at(steps / size, lambda: submit("--gpu", "h100", "--no-spot-checks"))
        wait_until(lambda: [row["status"] for row in rows(command)].count("pass") == passes, process)
        return process

    process = run_until("32", passes=1)
    process.send_signal(signal.SIGINT)
    assert "cancelled" in process.communicate(timeout=600)[0]
    assert process.returncode == 130
    wait_until(lambda: not squeue())
    # It would hold what the next job resumes from.
    assert not [each for each in psutil.process_iter(["cmdline"]) if is_a_job_of(project, each.info["cmdline"] or [])]

    process = run_until("64", passes=2)
    subprocess.run(["sbatch", "--partition=urgent", "--output=/dev/null", "--wrap=true"], check=True)
    output = process.communicate(timeout=600)[0]
    assert "PREEMPTED, and resumes" in output
    assert process.returncode == 0, output
    assert [row["status"] for row in rows(command)] == ["pass"] * 3
    assert times_taken(steps) == {"16": 1, "32": 1, "64": 1}


def is_a_job_of(project, words):
    return str(project / "matrix-results" / ".slurm") in words


def test_a_job_gets_its_secrets_and_none_is_stored(submit, project, command):
    (project / "conftest.py").write_text("def pytest_addoption(parser): parser.addoption('--api-key')")
    quoting = "def test_it(pytestconfig): raise OSError(len(key := pytestconfig.option.api_key), key)"
    (project / "tests" / "test_kernels.py").write_text(quoting)
    output = submit("--gpu", "h100", "--", "--api-key=S3CRET-01").communicate(timeout=600)[0]
    assert [row["message"] for row in rows(command)] == ["OSError: [Errno 9] ***"], output
    stored = [file.read_bytes() for file in project.parent.rglob("*") if file.is_file()]
    assert b"S3CRET" not in b"".join([output.encode(), *stored])
