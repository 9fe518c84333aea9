"""Sees to it that a Python which the suite starts finds its way to the test, and notes those that cannot."""

from __future__ import annotations

import functools
import multiprocessing.process
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from triton_matrix_probe.runner.files import file_calls
from triton_matrix_probe.runner.journal import Journal, Note
from triton_matrix_probe.runner.processes import vendor_tools

# `startup/sitecustomize.py` reads these.
_RUNNER, _PREFIX = "TRITON_MATRIX_RUNNER", "TRITON_MATRIX_PREFIX"
_STARTUP = os.path.join(os.path.dirname(__file__), "startup")

_PYTHON = re.compile(r"python[\d.]*t?")
_PYTHON_PROGRAM = re.compile(r"pytest|torchrun|.*\.py")
_SHELL = re.compile(r"(ba|da|z)?sh|env|make|uvx?|mpirun|srun|timeout|nohup")
_IGNORES_PYTHONPATH = re.compile(r"-[bBdiOPqRsuv]*[IES]\w*")
# What Triton and torch start on their own account is a compiler, and none of the suite's code.
_STARTS_COMPILERS = re.compile(r"(triton|triton_matrix_probe|torch\._inductor|torch\._dynamo)(\.|$)")


def lead_to(scratch: str) -> None:
    os.environ.update({_RUNNER: scratch, _PREFIX: os.path.realpath(sys.prefix)})
    os.environ.update(_repair(os.environ))


def watch(journal: Journal, has_real_gpu: bool) -> None:
    """With a real GPU, a Python that is out of reach still gets a true answer."""
    file_calls.relays.add(__file__)
    popen, start = subprocess.Popen.__init__, multiprocessing.process.BaseProcess.start

    @functools.wraps(popen)
    def popen_with_path(*args: Any, **kwargs: Any) -> None:
        if kwargs.get("env") is not None and _is_the_suites_doing():
            kwargs["env"] = {**kwargs["env"], **_repair(kwargs["env"])}
        popen(*args, **kwargs)

    @functools.wraps(start)
    def start_with_path(process: Any) -> None:  # its way of spawning raises no audit event
        file_calls.announce("os.posix_spawn")
        os.environ.update(_repair(os.environ))
        if _RUNNER not in os.environ and not has_real_gpu:
            journal.write(Note(unseen="it starts a process with a cleared environment, which has no virtual GPU"))
        start(process)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.system":
            command, variables = ["sh", "-c", arguments[0]], None
        elif event in ("subprocess.Popen", "os.posix_spawn", "os.exec"):
            command, variables = arguments[1], arguments[-1]
        else:
            return
        if _is_the_suites_doing():
            os.environ.update(_repair(os.environ))
            if not has_real_gpu and (note := _doubt_about(_words(command), variables)):
                journal.write(note)

    subprocess.Popen.__init__ = popen_with_path  # type: ignore[method-assign]
    multiprocessing.process.BaseProcess.start = start_with_path  # type: ignore[method-assign,assignment]
    sys.addaudithook(audit)


def _repair(variables: Mapping[Any, Any]) -> dict[str, str]:
    """Suites often give a child a PYTHONPATH of their own."""
    if _RUNNER not in variables:
        return {}
    entries = os.fsdecode(variables.get("PYTHONPATH", "")).split(os.pathsep)
    return {"PYTHONPATH": os.pathsep.join([_STARTUP, *(entry for entry in entries if entry not in ("", _STARTUP))])}


def _is_the_suites_doing() -> bool:
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "subprocess", "os"):
        frame = frame.f_back
    return not _STARTS_COMPILERS.match(frame.f_globals.get("__name__", ""))


def _words(command: Any) -> list[str]:
    """With a shell's command line taken apart."""
    words = [os.fsdecode(word) for word in ([command] if isinstance(command, (str, bytes, os.PathLike)) else command)]
    if len(words) < 3 or not _SHELL.fullmatch(os.path.basename(words[0])) or not re.fullmatch(r"-\w*c", words[1]):
        return words
    try:
        return [words[0], *shlex.split(words[2])]
    except ValueError:
        return [words[0], *words[2].split()]


def _doubt_about(words: Sequence[str], variables: Mapping[Any, Any] | None) -> Note | None:
    variables = os.environ if variables is None else variables
    path = os.fsdecode(variables.get("PATH", os.defpath))
    through_shell = bool(words and _SHELL.fullmatch(os.path.basename(words[0])))
    for position, word in enumerate(words if through_shell else words[:1]):
        name, program = os.path.basename(word), shutil.which(word, path=path)
        if vendor_tools.is_bypassed(name, program):
            return Note(undecidable=f"it runs {word} from a place of its own, and not the virtual GPU's")
        is_python = _PYTHON.fullmatch(name) or _PYTHON_PROGRAM.fullmatch(name)
        if is_python and (_RUNNER not in variables or _changes_the_environment(words[:position])):
            return Note(unseen="it starts Python with another environment, which has no virtual GPU")
        if _PYTHON.fullmatch(name) and program:
            if not os.path.samefile(os.path.dirname(program) or ".", os.path.dirname(sys.executable)):
                return Note(unseen="it starts another Python, which has no virtual GPU")
            if flag := _isolating_flag(words[position + 1 :]):
                return Note(unseen=f"it starts Python with {flag}, which has no virtual GPU")
    is_script = bool(words) and _is_script(words[0], path) and not vendor_tools.is_one(os.path.basename(words[0]))
    if is_script or (through_shell and any(word.endswith(".sh") or word == "make" for word in words)):
        if _RUNNER not in variables:
            return Note(unseen="it starts a script with a cleared environment, which has no virtual GPU")
        return Note(unreliable="it starts a script, which may start a Python that has no virtual GPU")
    return None


def _changes_the_environment(before: Sequence[str]) -> bool:
    clears = any(os.path.basename(word) == "env" for word in before) and "-i" in before
    return clears or any(word.startswith("PYTHONPATH=") and "PYTHONPATH" not in word[1:] for word in before)


def _isolating_flag(arguments: Sequence[str]) -> str:
    """Among those that are for Python itself, and not for its program."""
    plain = [word for previous, word in zip(["", *arguments], arguments) if previous not in ("-W", "-X")]
    options = takewhile(lambda word: word.startswith("-") and word not in ("-c", "-m"), plain)
    return next(filter(_IGNORES_PYTHONPATH.fullmatch, options), "")


def _is_script(program: str, path: str) -> bool:
    try:
        with open(shutil.which(program, path=path) or program, "rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False
