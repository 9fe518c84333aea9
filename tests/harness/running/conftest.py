import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from stops import wait_until

from triton_matrix.results import merging

SAMPLES = Path(__file__).with_name("samples")
collect_ignore = ["samples", "fake_gpu"]


class Project:
    """A user's directory, and a cache of its own."""

    def __init__(self, root, python):
        self.root, self.python = root / "my project", python
        self.cache, self.out = root / "cache", root / "out"
        self.program = ["-m", "triton_matrix"]
        self.spot_checks = ["--no-spot-checks"]  # Most samples launch kernels only to have them compiled.
        self.root.mkdir()

    def copy(self, *samples):
        for sample in ("little_kernels.py", *samples):
            shutil.copy(SAMPLES / sample, self.root / sample.replace("sample_", "test_"))
        return self

    def write(self, name, text):
        (self.root / name).parent.mkdir(exist_ok=True)
        (self.root / name).write_text(text)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def start(self, *flags, gpu="h100", on="virtual", **variables):
        own = ["--python", self.python, "--gpu", gpu, "--on", on, "--out", self.out, *self.spot_checks]
        own += ["--jobs", "1"]  # With more, the machine's speed decides which files share a runner.
        return subprocess.Popen(
            [sys.executable, *self.program, "run", *own, *flags],
            cwd=self.root,
            env={**os.environ, "TRITON_MATRIX_CACHE": str(self.cache), **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *flags, gpu="h100", **options):
        """Returns the results on the last GPU, by the last part of each test's id."""
        shutil.rmtree(self.out, ignore_errors=True)
        process = self.start(*flags, gpu=gpu, **options)
        self.printed, self.code = process.communicate()[0], process.returncode
        assert self.code in (0, 1, 3), self.printed
        return self.results(gpu.split(",")[-1])

    def wait_for_passes(self, count, process):
        """Only once `process` has reached its suite, since until then it moves earlier results about."""

        def passes():
            return sum(file.read_text().count('"status":"pass"') for file in self.out.glob("*.jsonl"))

        wait_until(lambda: passes() >= count, process)

    def wait_for_its_processes_to_end(self):
        """One that was killed takes a moment to go."""
        wait_until(lambda: not any(each.info["cwd"] == str(self.root) for each in psutil.process_iter(["cwd"])))

    def cell(self, gpu="h100"):
        return next(cell for cell in merging.load([self.out]).cells if cell.about.gpu in (gpu, "cpu"))

    def results(self, gpu="h100"):
        return {test.rpartition("::")[2]: result for test, result in self.cell(gpu).results.items()}

    def kernels(self, test, gpu="h100"):
        return self.cell(gpu).kernels_of(self.results(gpu)[test])

    def table(self, gpu="h100"):
        """All that a cache must not change."""

        def kernels(test):
            return [(k.name, k.line, k.config, k.outcome, k.shared_bytes, k.registers) for k in self.kernels(test, gpu)]

        return {
            test: (result.status, result.kind, result.message, result.location, result.launches, kernels(test))
            for test, result in self.results(gpu).items()
        }

    def binaries(self):
        return {file for file in (self.cache / "store").glob("*/*") if file.read_bytes().startswith(b"\x7fELF")}


@pytest.fixture(scope="session")
def new_project(tmp_path_factory, environment):
    """What is known of an environment takes longer to find out than most runs do, so projects share it."""
    inspected = tmp_path_factory.mktemp("inspected")

    def make(triton="3.6.0", python=None, shares_inspections=True):
        project = Project(tmp_path_factory.mktemp("run"), python or environment(triton))
        if shares_inspections:
            project.cache.mkdir()
            (project.cache / "inspected").symlink_to(inspected)
        return project

    return make
