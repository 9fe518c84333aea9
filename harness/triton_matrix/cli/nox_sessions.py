"""Nox sessions for a project's matrix. A noxfile needs only:

from triton_matrix.nox import add_sessions

add_sessions()
"""

import contextlib
import signal
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import nox

# Listing sessions must work where nothing but Nox and its own dependencies is installed.
from triton_matrix.config import releases, settings
from triton_matrix.config.errors import Exit, UsageError
from triton_matrix.plan import choosing

_TIDYING_SECONDS = 10
_FAILURES: dict[int, str] = {
    Exit.UNEXPECTED: "an unexpected failure or pass",
    Exit.USAGE: "bad usage or settings",
    Exit.INCOMPLETE: "incomplete: a cell was not run, or no test reached a verdict",
}


def add_sessions(*, checkout: Path | None = None) -> None:
    """Adds `triton-3.2` and so on: one session for each Triton in the settings, or else for each one known.

    If triton-matrix is not installed beside Nox, the sessions install it from `checkout`.
    """
    try:
        chosen = settings.load(Path.cwd())  # Nox has moved to the noxfile's directory
        known = releases.load(chosen.releases, chosen.indexes)
        for word in chosen.triton or (*known.named, *choosing.minors(known)):
            spec, *_ = choosing.choose([word], chosen.torch, known, chosen.root)
            label = spec.triton if ".whl" in word else word
            _add_session(label, word, None if _is_installed() else checkout)
    except UsageError as error:
        print(f"triton-matrix: {error}", file=sys.stderr)
        sys.exit(Exit.USAGE)


def _add_session(label: str, word: str, source: Path | None) -> None:
    def run(session: nox.Session) -> None:
        if source:
            session.install("-e", str(source))
        python = f"{session.bin}/python" if source else sys.executable
        # Not `session.run`, which logs the credentials in a URL, and kills a run that is tidying up after Ctrl-C.
        with subprocess.Popen([python, "-m", "triton_matrix", "run", "--triton", word, *session.posargs]) as process:
            if code := _wait_for(process):
                session.error(_FAILURES.get(code, f"exit code {code}"))

    run.__doc__ = f"Run the suite on Triton {label}. Arguments after -- go to `triton-matrix run`."
    backend = "uv|virtualenv" if source else "none"
    nox.session(name=f"triton-{label}", venv_backend=backend, reuse_venv=True, tags=["triton"])(run)


def _wait_for(process: "subprocess.Popen[bytes]") -> int:
    """However Nox is told to stop, the run prints its table first."""
    before = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    try:
        code = process.wait()
    except KeyboardInterrupt:  # the terminal has sent that to the run too, unless it was for Nox alone
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_TIDYING_SECONDS)
        process.terminate()
        process.wait()
        raise
    finally:
        signal.signal(signal.SIGTERM, before)
    if code == 128 + signal.SIGTERM:
        sys.exit(code)  # and start no other session
    return code


def _is_installed() -> bool:
    return any(metadata.distributions(name="triton-matrix"))
