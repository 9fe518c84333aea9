"""What the host tells a runner when it starts one."""

from __future__ import annotations

import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from triton_matrix_probe.contract.records import Evidence, Gpu

# Makes a runner that hangs print its stack, and ends it. LLVM takes the user signals for itself.
WHERE_ARE_YOU = signal.SIGRTMIN


@dataclass(frozen=True)
class Orders:
    gpu: Gpu
    evidence: Evidence
    root: str
    pytest_args: Sequence[str]  # with the paths
    variables: Mapping[str, str]
    triton_build: str
    backlog: int  # how many compiles it may leave unfinished before it starts another test
    each_config: bool
    careful: bool = False  # wait for each launch's compile, so that its error is raised where the suite can catch it
    builds_launchers: bool = False  # for a run on this machine's real GPU that is to follow
    scratch: str = ""  # a directory of its own
    broken_files: Sequence[str] = ()  # their failure to load is already recorded
    only_files: Sequence[str] | None = None  # if not all are needed
