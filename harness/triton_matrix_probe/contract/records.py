"""The record format that the probe writes and the host reads.

A results directory holds one `*.jsonl` file for each run of a cell, one record a line:

    Cell                     once, first
    Collected                the tests that this run owes a result for
    Kernel and Result ...    as they arrive; a Kernel comes before the first Result that names it
    End                      last; a file without it was interrupted
"""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Union

from triton_matrix_probe.contract.tiers import BY_EVIDENCE, Tier

FORMAT = 1

Status = Literal["pass", "fail", "unsupported", "skip", "inconclusive", "not-run"]
Kind = Literal[
    "crash", "compile", "resources", "timeout", "mismatch", "miscompile", "device-fault", "race", "import", "error"
]

# The `test` of a result that speaks for a whole cell whose tests could not be listed.
WHOLE_SUITE = "(suite)"
WRITTEN = "written"  # in `End.libraries`, in place of the digest of a file that the suite writes

# A test that skips itself with a reason that starts so is `unsupported`: a stated rule rejects the case.
UNSUPPORTED_PREFIX = "unsupported: "

TORCH_COMPILE_PASSED = "ok"

# A report reads hundreds of thousands of kernels and results, which slots make a quarter quicker and smaller.
_SLOTS = {"slots": True} if sys.version_info >= (3, 10) else {}


@dataclass(frozen=True)
class Gpu:
    """What host code can learn about a GPU, and what its launches are checked against."""

    id: str
    name: str  # as torch reports it
    vendor: Literal["nvidia", "amd", "intel"]
    arch: str  # "sm_90", "gfx942", "pvc"
    shared_bytes: int
    processors: int  # as torch reports them
    memory_bytes: int
    warp_size: int = 32


@dataclass(frozen=True)
class Cell:
    """What a run was measured on. Where an environment could not be built, the versions are those asked for."""

    triton: str
    torch: str  # with its build tag: "2.10.0+cu128"
    gpu: str  # catalogue id; "cpu" on the interpreter
    evidence: str  # its tier, as stored results name it
    triton_distribution: str = "triton"
    triton_build: str = ""  # a hash of its files, since two builds can share a version number
    triton_source: str = ""  # the wheel or index, without credentials, when it is not PyPI
    torch_index: str = ""  # likewise
    off_pin: bool = False  # this torch pins another Triton
    torch_compile: str = ""  # off that pin: TORCH_COMPILE_PASSED, or else its error; empty if it was not checked
    torch_stand_in: bool = False  # another vendor's torch build stood in for this GPU's
    python: str = ""
    lock: str = ""
    vendor: str = ""
    arch: str = ""
    shared_bytes: int = 0
    card: str = ""  # the id of the real GPU that executed it, in a tier that borrows one
    device_name: str = ""  # of the real GPU
    driver: str = ""  # likewise
    suite: str = ""  # the commit, with a digest of uncommitted changes; without git, a digest of the sources
    libraries: Mapping[str, str] = field(default_factory=dict)  # digests of the code under test outside the project
    paths: Sequence[str] = ()
    pytest_args: Sequence[str] = ()
    requirements: Sequence[str] = ()  # those added with `--with`
    declared_triton: str = ""  # the project's own requirement, such as "triton>=3.0"
    shard: str = ""  # "2/4"
    started: str = ""  # ISO 8601, UTC
    format: int = FORMAT

    @property
    def tier(self) -> Tier:
        return BY_EVIDENCE[self.evidence]


@dataclass(frozen=True)
class Collected:
    tests: Sequence[str]


@dataclass(frozen=True, **_SLOTS)
class Kernel:
    """One specialisation of a kernel under one config."""

    id: str  # unique within its file
    name: str
    file: str  # relative to the project or to site-packages
    line: int
    config: Mapping[str, Any]  # constexprs and launch options, as JSON scalars
    signature: str  # argument types and their specialisation
    outcome: str  # "ok"; "dropped" by the autotuner; or the Kind of its failure
    message: str = ""  # the telling line, unless it is ok
    autotuned: bool = False
    shared_bytes: int | None = None
    registers: int | None = None
    spills: int | None = None
    seconds: float | None = None  # CPU time of its compile, whenever that was done
    reproducer: str = ""  # a standalone script, on the first kernel of a file to fail in its way
    helpers: Sequence[str] = ()  # the project's `triton.jit` functions that it calls, each as "file::name"
    left_out: int = 0  # on the first config that an autotuner tried for a launch: how many a sample kept it from trying
    spot_check: str = ""  # as `spot_checks.py` says; empty if there was none to make


@dataclass(frozen=True, **_SLOTS)
class Result:
    test: str  # pytest's node id; a file's, for a failure to import it; or WHOLE_SUITE
    status: Status
    kind: Kind | None = None
    message: str = ""  # the telling line of a failure, or the reason for any other status but a pass
    log: str = ""
    location: str = ""  # "file:line" at which a failure was raised or its kernel launched
    launches: int = 0
    kernels: Sequence[str] = ()
    seconds: float = 0.0
    flaky: bool = False  # it failed, and then passed in a fresh process
    warnings: Sequence[str] = ()  # those that Triton or torch issued, each as "Category: first line"
    choices: Sequence[str] = ()  # for a failure on a real GPU, digests of the configs that its autotuners picked
    sampled: bool = False  # a sample left it out, or some of the tests or configs of its file up to it

    @property
    def left_out(self) -> bool:
        """Whether it was not run on purpose."""
        return self.sampled and self.status == "not-run"

    @property
    def counts(self) -> bool:
        """Whether this is a verdict on Triton. A pass that launched no kernel is not."""
        return self.status == "fail" or (self.status == "pass" and self.launches > 0)


@dataclass(frozen=True)
class End:
    seconds: float = 0.0
    gpu_seconds: float = 0.0  # how long a real GPU was held
    notes: Mapping[str, Any] = field(default_factory=dict)
    # The names of the `triton.jit` functions in each file: the library's, or where there is none, the tests' own.
    library_kernels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    test_kernels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    libraries: Mapping[str, str] = field(default_factory=dict)  # those of `Cell.libraries` that only running showed
    # By test, what was found out about the stage at which its values went wrong on a real GPU.
    traces: Mapping[str, str] = field(default_factory=dict)
    # The failures that were traced to the machine code of a card that only stood in. They are read as inconclusive.
    cards_failures: Sequence[str] = ()


Record = Union[Cell, Collected, Kernel, Result, End]


def values_of(record: Any) -> dict[str, Any]:
    """What `vars` would give, if the dataclass had no slots."""
    return {each.name: getattr(record, each.name) for each in fields(record)}


def to_fields(record: Record) -> dict[str, Any]:
    return {"record": type(record).__name__.lower(), **values_of(record)}


def to_line(record: Record) -> str:
    return json.dumps(to_fields(record), separators=(",", ":")) + "\n"
