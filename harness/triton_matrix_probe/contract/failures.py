"""Reads failures: the line of a log that tells the most, and whether the machine is to blame."""

from __future__ import annotations

import os
import re
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from triton_matrix_probe.contract.records import Result

_LONGEST_LINE = 600
_LONGEST_LOG = 6000
_READ_FROM_EACH_END = 1 << 17

# In order of preference. A failed assertion is not always fatal, and is then followed by vaguer errors.
_TELLING = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"(Assertion [`'].*\".*' failed)",
        r"([\w.+-]+):\d+: .*(: Assertion [`'].*' failed)",
        r"^(.+)\nUNREACHABLE executed",
        r"(LLVM ERROR: .+)",
        r"^(ptxas)[\w-]* .*?((?:error|fatal) +: .+)",
        r"^(?:loc\(.*?\)|\S+:\d+): (error: .+)",
        r"^(?:<inline asm>:[\d:]+ )?(error: .+)",
        r"^(terminate called .*)\n\s*(what\(\): .*)",
    )
]

_HOST_FAULT = re.compile(
    # Disks and files.
    r"No space left on device|Disk quota exceeded|File too large|File size limit exceeded|Too many open files"
    r"|Input/output error|Read-only file system|Stale file handle|database or disk is full"
    r"|(?:fatal|error) +: (?:Could not|Cannot|Unable to|Failed to) (?:open|write|create)|IO failure on output stream"
    r"|PytorchStreamWriter failed writing|inline_container\.cc:\d+\] \. unexpected pos|\d+ requested and \d+ written"
    # Sockets.
    r"|AF_UNIX path too long|Network is unreachable|Temporary failure in name resolution"
    # Memory.
    r"|Cannot allocate memory|can't allocate memory|\bMemoryError\b|std::bad_alloc|Memory allocation failure"
    r"|(?:LLVM ERROR|cc1\w*|fatal +): out of memory|memory exhausted|failed to map segment|cannot allocate TLS"
    # Processes, threads and their time.
    r"|Resource temporarily unavailable|can't start new thread|[Cc]annot fork|pthread_create failed"
    r"|Thread creation failed|CPU time limit exceeded|(?:Killed|Terminated|Hangup|Interrupt) signal terminated program"
    r"|`ptxas` failed with error code -(?:9|15)\b|died with <Signals.SIG(?:KILL|TERM|HUP|INT|XCPU|XFSZ)"
    r"|is killed by signal: (?:Killed|Terminated|Hangup|Bus error)"
    # Tools.
    r"|ld\.lld not found|Cannot find (?:ptxas|ld\.lld)|Failed to find C compiler|Python\.h: No such file"
    r"|error while loading shared libraries"
)
_DIAGNOSTIC = re.compile(r"\b(?:error|fatal) *: .")

# What a program brings on itself. Any other signal was sent to it, or stands for a limit or a failing disk.
_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP)
_SHELL_SIGNAL_BASE = 128


class NeedsRealGpu(Exception):
    """Only a real GPU could go on from here, so the test has no verdict. The message says why."""


class DeviceFault(Exception):
    """A kernel that was executed on the CPU did something that is an error on a GPU."""


class Race(DeviceFault):
    """Its warps touched the same shared memory with no barrier between, so a GPU is right only by luck."""


@dataclass(frozen=True)
class Failure:
    """Why a kernel did not compile or load. `host` is no verdict: the machine failed."""

    kind: Literal["crash", "compile", "resources", "timeout", "device-fault", "error", "host"]
    message: str
    log: str = ""
    exception: str = ""  # "module:name" of what Triton raised, if it raised
    arguments: Sequence[Any] = ()  # with which to raise it again

    @property
    def catchable(self) -> bool:
        if self.kind == "compile":
            return bool(self.exception)  # a compiler may print an error and go on
        return self.kind not in ("crash", "timeout", "host")


def result_of(failure: Failure) -> Result:
    """Its `test` is left to the caller."""
    if failure.kind == "host":
        return Result("", "not-run", message=f"this machine failed, not the kernel: {failure.message}", log=failure.log)
    return Result("", "fail", failure.kind, failure.message, failure.log)


def tag(error: BaseException, failure: Failure) -> BaseException:
    """Notes on an exception which failure it stands for, since a suite may catch it and raise another."""
    vars(error)["matrix_failure"] = failure
    return error


def chain(error: BaseException | None, while_handling: bool = True) -> list[BaseException]:
    """An exception, and those that it was raised from, or while handling."""
    found: list[BaseException] = []
    while error is not None and not any(error is seen for seen in found):
        found.append(error)
        follows_context = while_handling and error.__cause__ is None and not error.__suppress_context__
        error = error.__context__ if follows_context else error.__cause__
    return found


def tagged_failure(error: BaseException | None) -> Failure | None:
    causes = chain(error, while_handling=False)
    return next((vars(link)["matrix_failure"] for link in causes if "matrix_failure" in vars(link)), None)


def describe(error: BaseException) -> str:
    """Its type and the first line of its text."""
    first = next((line for line in str(error).splitlines() if line.strip()), "")
    return one_line(f"{type(error).__name__}: {first}" if first else type(error).__name__)


def telling_line(output: str) -> str:
    """The line in which a compiler says what went wrong, or ""."""
    for pattern in _TELLING:
        if found := pattern.search(output):
            return one_line(" ".join(found.groups()).replace(" :", ":"))
    return ""


def one_line(text: str) -> str:
    return " ".join(text[: 4 * _LONGEST_LINE].split())[:_LONGEST_LINE]


def host_fault(text: str) -> str:
    """The words of `text` that blame the machine, or ""."""
    found = _HOST_FAULT.search(text)
    return found.group() if found else ""


def host_fault_behind(error: BaseException, printed: str = "") -> str:
    """Likewise for an exception, however it was wrapped. `printed` counts if a tool failed, whose words it may hold."""
    for link in _wrapped(error):
        words = [describe(link) if isinstance(link, AssertionError) else f"{type(link).__name__}: {link}"]
        if isinstance(link, subprocess.CalledProcessError):
            words += [str(link.stdout), str(link.stderr), printed]
        if fault := "MemoryError" if isinstance(link, MemoryError) else host_fault("\n".join(words)):
            return fault
    return ""


def host_fault_in_compile(error: BaseException, printed: str) -> str:
    """A tool that failed is held against the kernel only if it crashed, or said what is wrong."""
    if fault := host_fault_behind(error) or host_fault(printed):
        return fault
    for link in _wrapped(error):
        if isinstance(link, subprocess.CalledProcessError):
            through_shell = 0 < link.returncode - _SHELL_SIGNAL_BASE < signal.NSIG
            code = _SHELL_SIGNAL_BASE - link.returncode if through_shell else link.returncode
            # Triton's own words for a failed ptxas begin with "error:" whatever happened.
            said = re.sub(r"(?i)(PTXAS|codegen) error:", "", f"{error}\n{link.stderr}\n{printed}")
            if was_stopped(code) or (code > 0 and not _DIAGNOSTIC.search(said)):
                return f"a tool of the compiler {ending(code)}"
    return ""


def _wrapped(error: BaseException) -> list[BaseException]:
    """Unlike `chain`, this also has what `from None` hides, and the members of groups."""
    found = [error]
    for link in found:  # grows as causes are found
        members = [member for argument in link.args if isinstance(argument, (list, tuple)) for member in argument]
        for inner in (link.__cause__, link.__context__, *link.args, *members):
            if isinstance(inner, BaseException) and not any(inner is seen for seen in found):
                found.append(inner)
    return found


def was_stopped(code: int) -> bool:
    """Whether a process with this exit code was ended from outside."""
    return code < 0 and -code not in _CRASH_SIGNALS


def ending(code: int) -> str:
    """How a process ended, from its exit code."""
    if code >= 0:
        return f"exited with status {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


def shorten(log: str) -> str:
    half = _LONGEST_LOG // 2
    return log if len(log) <= _LONGEST_LOG else f"{log[:half]}\n[...]\n{log[-half:]}"


def read_output(path: str | Path) -> str:
    """Both ends of what a process has printed, which may be gigabytes."""
    with open(path, "rb") as file:
        start = file.read(_READ_FROM_EACH_END)
        file.seek(max(len(start), os.fstat(file.fileno()).st_size - _READ_FROM_EACH_END))
        text = (start + file.read(_READ_FROM_EACH_END)).decode(errors="replace")
    return "\n".join(line[: 4 * _LONGEST_LINE] for line in text.splitlines())
