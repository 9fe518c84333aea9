"""Calls uv, and boils its failures down to a reason."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from triton_matrix.config.credentials import redact
from triton_matrix.config.errors import NotRunError
from triton_matrix.config.releases import DEFAULT_INDEX, Index
from triton_matrix.environments import news, subprocesses

# The user's choice of mirrors, certificates and so on reaches uv. These would change what is installed.
_NOT_INHERITED = re.compile(
    r"VIRTUAL_ENV|CONDA_PREFIX|PYTHONPATH|PYTHONHOME|UV_(CONSTRAINT|EXCLUDE|FROZEN|ISOLATED|LOCKED|NO_EDITABLE"
    r"|NO_SOURCES.*|NO_SYNC|(NO|ONLY)_INSTALL_.*|OVERRIDE|PROJECT.*|PYTHON|REQUIRE_HASHES|SYSTEM_PYTHON|TORCH_BACKEND"
    r"|VENV_.*|WORKING_DIR.*)"
)
_NAMES_AN_INDEX = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_DEFAULTS = {
    # Hard links are what lets environments share bytecode as well as disk.
    "UV_LINK_MODE": "hardlink",
    # Nobody can answer a prompt for a password.
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS_REQUIRE": "force",
}
_NOISE = re.compile(r"^(error sending|client error|tcp connect error|The resolution failed)|included because")
_EXCEPTION_LINE = re.compile(r"(?im)^\s*((?:[\w.]*error|exception)\b.*)")
_SLOW_STEP = re.compile(r"\s*(Downloading|Building) (\S+(?: \(.*\))?)")
_LONGEST_REASON = 600


class UvError(NotRunError):
    """uv failed."""

    def __init__(self, output: str) -> None:
        self.output = redact(output)
        super().__init__(_reason(self.output))

    @property
    def is_conflict(self) -> bool:
        return "No solution found" in self.output


def own_downloads(cache: Path) -> Path | None:
    """Where uv keeps its downloads, if that is inside our cache. Otherwise they are shared with the user's uv."""
    return cache / "uv" if os.environ.get("TRITON_MATRIX_CACHE") and not os.environ.get("UV_CACHE_DIR") else None


def mirror(indexes: Sequence[Index]) -> dict[str, str]:
    """The variables that send uv to the user's mirror of PyPI, if there is one."""
    return next(({"UV_DEFAULT_INDEX": index.url} for index in indexes if index.name == DEFAULT_INDEX), {})


def uv(
    *arguments: str | Path, cache: Path, cwd: Path, variables: Mapping[str, str] = {}, with_users_indexes: bool = True
) -> str:
    """What uv prints on standard output. It reads the project settings of `cwd`."""
    try:
        from uv import find_uv_bin

        program = find_uv_bin()
    except (ImportError, FileNotFoundError):
        raise NotRunError("building an environment needs uv: `pip install uv`, or use --python") from None
    defaults = dict(_DEFAULTS)
    if downloads := own_downloads(cache):
        defaults |= {"UV_CACHE_DIR": str(downloads), "UV_PYTHON_INSTALL_DIR": str(cache / "tools" / "python")}
    inherited = {name: value for name, value in os.environ.items() if not _NOT_INHERITED.fullmatch(name)}
    if not with_users_indexes:
        inherited = {name: value for name, value in inherited.items() if name not in _NAMES_AN_INDEX}
    done = subprocesses.follow(
        [program, "--color=never", "--no-progress", *arguments],
        cwd=cwd,
        variables={**defaults, **variables, **inherited, "UV_NO_WRAP": "1"},
        on_line=_pass_on,
    )
    if done.returncode < 0:
        raise NotRunError(f"uv was killed by signal {-done.returncode}")
    if done.returncode:
        raise UvError(done.stderr)
    return done.stdout


def _pass_on(line: str) -> None:
    if step := _SLOW_STEP.match(line):
        news.tell(f"{step[1].lower()} {step[2]}")


def _reason(output: str) -> str:
    """One line: uv's error with its causes, and of a failed build's long log only the exception."""
    report = output[max(output.find("error:"), 0) :]
    error, *build_log = re.split(r"\[std(?:out|err)\]", report, maxsplit=1)
    if build_log:
        exceptions = _EXCEPTION_LINE.findall(build_log[0])
        if exceptions:
            error += f"cause: {exceptions[-1]}"
    error = re.sub(
        r" for split \([^)]*\)|, we can conclude that your project's requirements are unsatisfiable", "", error
    )
    error = error.replace("your project depends on", "this environment needs")
    parts = [" ".join(part.split()).rstrip(".") for part in re.split(r"(?m)^\s*(?:error|cause|hint):", error)]
    line = ": ".join(part for part in parts if part and not _NOISE.search(part))
    half = _LONGEST_REASON // 2
    return line if len(line) <= _LONGEST_REASON else f"{line[:half]} ... {line[-half:]}"
