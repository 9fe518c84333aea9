"""Runs the workflows in ci/ as GitHub would, one job after another, each in a fresh clone.

Their `run` steps and conditions are the real ones. Checkout, artifacts and caches are stood in for by directories.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import reduce
from pathlib import Path

import yaml

_PYTHON_FOR = {"&&": " and ", "||": " or ", "!": " not "}


def evaluate(expression, context):
    def translate(token):
        if name := token["name"]:
            return repr(reduce(lambda table, key: (table or {}).get(key), name.split("."), context))
        return _PYTHON_FOR.get(token[0], token[0])

    source = re.sub(r"'[^']*'|\w+\(|!=|&&|\|\||!|(?P<name>[a-z][\w.-]*)", translate, expression)
    return eval(f"({source})", {"fromJSON": json.loads, "cancelled": lambda: False})


def fill(value, context):
    if whole := re.fullmatch(r"\$\{\{([^{}]*)\}\}", str(value)):
        return evaluate(whole[1], context)
    return re.sub(r"\$\{\{(.*?)\}\}", lambda part: str(evaluate(part[1], context)), str(value))


def _enabled(item, context, good_so_far):
    condition = item.get("if", "1").removeprefix("${{").removesuffix("}}")
    return (good_so_far or "cancelled()" in condition) and evaluate(condition, context)


@dataclass
class GitHub:
    repository: Path
    scratch: Path
    event: dict
    shared_cache: bool = False  # whether jobs use this machine's triton-matrix cache, and so its environments
    lose: str = ""  # jobs that match this pattern die before their first step
    matrices: dict = field(default_factory=dict)  # replaces the matrix of the job with that id
    ran: list = field(default_factory=list)  # (job name, runner, whether it succeeded)
    log: str = ""

    @property
    def summary(self):
        return (self.scratch / "summary").read_text()

    def workflow(self, path, inputs=None):
        """The result of each of its jobs."""
        workflow = yaml.safe_load((self.repository / path).read_text())
        done = {}
        for job_id, job in workflow["jobs"].items():
            needed = job.get("needs", [])
            needs = {name: done[name] for name in ([needed] if isinstance(needed, str) else needed)}
            context = {"github": self.event, "inputs": inputs, "needs": needs}
            if not _enabled(job, context, all(need["result"] == "success" for need in needs.values())):
                done[job_id] = {"result": "skipped"}
            elif "uses" in job:
                failed = "failure" in self.workflow(job["uses"], job["with"]).values()
                done[job_id] = {"result": "failure" if failed else "success"}
            else:
                variables = workflow.get("env", {}) | job.get("env", {})
                runs = [
                    self._job(job_id, job, variables, context | {"matrix": row})
                    for row in self._rows(job_id, job, context)
                ]
                done[job_id] = {
                    "result": "success" if all(good for good, _ in runs) else "failure",
                    "outputs": runs[0][1],
                }
        return {job_id: outcome["result"] for job_id, outcome in done.items()}

    def _rows(self, job_id, job, context):
        ((key, rows),) = self.matrices.get(job_id, job.get("strategy", {}).get("matrix", {"": [""]})).items()
        return fill(rows, context) if key == "include" else [{key: row} for row in rows]

    def _job(self, job_id, job, variables, context):
        name, machine = fill(job.get("name", job_id), context), Path(tempfile.mkdtemp(dir=self.scratch))
        variables = {key: fill(value, context) for key, value in variables.items()}
        variables |= {"RUNNER_TEMP": str(machine), "GITHUB_STEP_SUMMARY": str(self.scratch / "summary")}
        variables |= {
            "PATH": os.pathsep.join([str(self.scratch), str(Path(sys.executable).parent), os.environ["PATH"]])
        }
        variables |= {} if self.shared_cache else {"TRITON_MATRIX_CACHE": str(machine / "cache")}
        context |= {"env": variables, "runner": {"temp": str(machine)}, "steps": {}}
        good = not fnmatch(name, self.lose)
        for step in job["steps"] if good else []:
            if _enabled(step, context, good):
                good &= self._step(step, context, machine)
        self.ran.append((name, fill(job["runs-on"], context), good))
        return good, {key: fill(value, context) for key, value in job.get("outputs", {}).items()}

    def _step(self, step, context, machine):
        work, outputs = machine / "work", machine / "outputs"
        given = {key: fill(value, context) for key, value in (step.get("with", {}) | step.get("env", {})).items()}
        action = step.get("uses", "").partition("@")[0]
        if "run" in step:
            outputs.write_text("")
            variables = {**os.environ, **context["env"], **given, "GITHUB_OUTPUT": str(outputs)}
            done = subprocess.run(
                ["bash", "-e", "-c", step["run"]], cwd=work, env=variables, capture_output=True, text=True
            )
            self.log += f"$ {step['run']}\n{done.stdout}{done.stderr}"
            context["steps"][step.get("id")] = {"outputs": dict(re.findall(r"(?m)^(\w+)=(.*)", outputs.read_text()))}
            return done.returncode == 0
        if action == "actions/checkout":
            subprocess.run(["git", "clone", "--quiet", self.repository, work], check=True)
        elif action == "actions/upload-artifact":
            _copy(work / given["path"], self.scratch / "artifacts" / given["name"])
        elif action == "actions/download-artifact":
            artifacts = list((self.scratch / "artifacts").glob(given.get("name") or given["pattern"]))
            for artifact in artifacts:
                _copy(artifact, work / given["path"])
            return bool(artifacts) or "pattern" in given
        elif action.startswith("actions/cache/") and not self.shared_cache:
            self._cache(action.endswith("save"), given, work)
        return True

    def _cache(self, saving, given, work):
        caches = self.scratch / "caches"
        keys = [key.replace("/", "%") for key in (given["key"], *given.get("restore-keys", "").split())]
        found = caches / keys[0] if saving else next((hit for key in keys for hit in caches.glob(f"{key}*")), None)
        for number, path in enumerate(given["path"].splitlines() if found else []):
            _copy(*(work / path, found / str(number))[:: 1 if saving else -1])


def _copy(source, folder):
    if source.is_dir():
        shutil.copytree(source, folder, dirs_exist_ok=True)
    elif source.exists():
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, folder)
