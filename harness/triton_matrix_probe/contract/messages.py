"""All that the host and an environment's processes say to each other. On the wire, a message is a line of JSON."""

from __future__ import annotations

import json
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Union, get_args

from triton_matrix_probe.contract.failures import Failure
from triton_matrix_probe.contract.records import Gpu, Kernel, Result, values_of
from triton_matrix_probe.contract.spot_checks import Checked, SpotCheck, WrongElement
from triton_matrix_probe.contract.steps import THE_REST
from triton_matrix_probe.contract.tiers import Tier

# Makes a runner that hangs print its stack, and ends it. LLVM takes the user signals for itself.
WHERE_ARE_YOU = signal.SIGRTMIN


# Between the host and a zygote. The host numbers the children, since it needs a name for one before it has a pid.


@dataclass(frozen=True)
class Fork:
    number: int
    role: Literal["runner", "worker"]
    output: str  # the file that it is to print to


@dataclass(frozen=True)
class Ready:
    """torch, Triton and pytest are imported."""


@dataclass(frozen=True)
class Forked:
    number: int
    pid: int


@dataclass(frozen=True)
class Exited:
    number: int
    code: int


# Between the host and a compile worker.


@dataclass(frozen=True)
class Reassembly:
    """How a kernel's PTX is assembled a second time, for the real GPU that is to load it."""

    capability: int  # that GPU's
    flag: str = ""  # for `ptxas`, besides Triton's own
    ptxas: str = ""  # a program to use in place of Triton's


@dataclass(frozen=True)
class Job:
    """What a worker needs to finish a compile."""

    sources: list[str]  # IR with its lines numbered: from the front end, then after the first stage
    first_stage: str
    language: str | None
    target: list[Any]
    options: str  # pickled, in base64
    variables: dict[str, str]
    toolchain: str  # a digest of the compiler, its tools and its variables
    reassembly: Reassembly | None = None  # If there is one, the only source is the path of a finished binary.
    spot_check: SpotCheck | None = None  # With one, the compile has ended, and the job is to check its code.
    stops_at_ptx: bool = False
    goes_on_from: Built | None = None  # the same job, stopped at PTX. Then the only source is the path of that.


@dataclass(frozen=True)
class Built:
    """A compile that succeeded."""

    metadata: dict[str, Any]  # only what the stages wrote
    binary: str  # the digest of its bytes, by which the compile cache knows them
    registers: int | None
    spills: int | None
    seconds: float
    seconds_to_ptx: float = 0.0  # the part of them before `ptxas`


Outcome = Union[Built, Checked, Failure]


@dataclass(frozen=True)
class JobDone:
    outcome: Outcome
    binary: str = ""  # in base64
    retiring: bool = False  # it has grown, and should not get another job


@dataclass(frozen=True)
class Lowered:
    """What Triton's front end made of a kernel. The host keeps it for later runs."""

    sources: list[str]  # as in `Job`
    content: str  # a digest of the last
    options_read: list[str]
    lines: list[tuple[str, int]]  # with their files, in the order of their numbers in `sources`
    written_pointers: Sequence[bool] | None  # and `writes_anywhere`: as in `compiler/writes.py`
    writes_anywhere: bool
    helpers: list[tuple[str, str]]  # the file and name of each function that it called


# From the host to a runner.


@dataclass(frozen=True)
class Orders:
    """The first message that a runner gets."""

    target: Gpu
    tier: Tier
    root: str
    pytest_args: Sequence[str]  # with the paths
    variables: Mapping[str, str]
    triton_build: str
    backlog: int  # how many compiles it may leave unfinished before it starts another test
    each_config: bool
    test_timeout: float  # in seconds
    careful: bool = False  # wait for each launch's compile, so that its error is raised where the suite can catch it
    sample: int = THE_REST  # the step of the run whose configs the autotuners try
    lead_up: Sequence[str] = ()  # the tests that get the first step's, since they run only for the sake of later ones
    spot_checks: bool = False  # in a tier that only compiles
    assembles_all: bool = False  # even the autotune configs whose binary no verdict needs
    builds_launchers: bool = False  # for a run on this machine's real GPU that is to follow
    card: Gpu | None = None  # the real GPU that executes the target's PTX, in a tier that borrows one
    reassembly: Reassembly | None = None
    choices: Sequence[str] = ()  # an earlier `Result.choices`, which its autotuners are to make again
    seed: int | None = None  # for the random numbers of a suite that sets none, where a card is borrowed
    scratch: str = ""  # a directory of its own
    broken_files: Sequence[str] = ()  # their failure to load is already recorded
    only_files: Sequence[str] | None = None  # if not all are needed
    bounds: str = ""  # the folder of `contract/bounds.py`, if its results may be kept for a resumed run
    shared_mark: str = ""  # the file that `runner/files/shared_changes.py` makes
    loaded_files: str = ""  # where `runner/files/loaded_files.py` lists them


@dataclass(frozen=True)
class NextTests:
    """The answer to `WantsTests`. It is empty when no test is left."""

    tests: list[str]
    replayed: Sequence[str] = ()  # those among them that have a result, and run only since later ones may rest on them


@dataclass(frozen=True)
class Compiled:
    """The answer to `Compile`."""

    key: str
    outcome: Outcome
    binary_path: str = ""
    reassembled: Compiled | None = None  # if the orders ask for that


@dataclass(frozen=True)
class Recalled:
    """The answer to `Recall`."""

    lowered: Lowered | None


# From a runner to the host. `facts` names the fields of the target that the suite has asked for so far.


@dataclass(frozen=True)
class StandIns:
    """Where the code lies that does a GPU's work on the CPU. A hang or a crash in there is not the test's."""

    # It is at work if the innermost frame is here. It also calls back into the suite, as for a custom operator.
    operator_folders: Sequence[str] = ()
    # It is at work if any frame is here.
    kernel_folders: Sequence[str] = ()


@dataclass(frozen=True)
class Unsupported:
    """This torch or Triton cannot target the GPU. The runner goes on, but only to list the tests."""

    reason: str


@dataclass(frozen=True)
class CannotRun:
    """Something other than the GPU's architecture is in the way."""

    reason: str


@dataclass(frozen=True)
class Loading:
    """pytest is importing this file. Without one, it is at work on what the whole suite needs."""

    name: str = ""
    path: str = ""


@dataclass(frozen=True)
class NotLoaded:
    """A file failed to import, or skipped itself. Its result stands for its tests."""

    result: Result
    path: str
    facts: Sequence[str]


@dataclass(frozen=True)
class Listed:
    files: Mapping[str, str]  # the path of each test, by its id
    facts: Sequence[str]
    cases: Mapping[str, Sequence[int]] = field(default_factory=dict)  # for a sample, from `runner/cases.py`


@dataclass(frozen=True)
class WantsTests:
    pass


@dataclass(frozen=True)
class Running:
    """An attempt at a test begins, and its clock with it."""

    test: str


@dataclass(frozen=True)
class Ran:
    """The test's code has ended. Its result may still wait for compiles."""

    took_other_ways: bool = False  # it was run again with guesses that steer it, and may have left what those did


@dataclass(frozen=True)
class Lowering:
    """While Triton's front end is at work in the runner, the clock that runs is a compile's."""

    kernel: str  # "" once it is done
    key: str = ""  # tells it from the other work of the front end in an unchanged project


@dataclass(frozen=True)
class Recall:
    key: str


@dataclass(frozen=True)
class Remember:
    key: str
    lowered: Lowered


@dataclass(frozen=True)
class Compile:
    key: str
    job: Job
    # As a `Kernel` record has them. They give it its turn, and name it if it is slow.
    kernel: str
    config: Mapping[str, Any]
    signature: str
    other_key: str = ""  # of the same compile, whole if this one stops at PTX, and stopped there if this one is whole


@dataclass(frozen=True)
class Waiting:
    """While a runner waits for the host, its test's clock stands, and another process may have its core."""

    waits: bool


@dataclass(frozen=True)
class Reported:
    result: Result
    kernels: Sequence[Kernel]  # those that it names, and that no earlier message held
    facts: Sequence[str]


@dataclass(frozen=True)
class Void:
    """The test went on past an error that a real GPU would have raised. From it on, this runner's results are void."""

    test: str
    error: str = ""  # its message, unless the launcher only went by a wrong guess


@dataclass(frozen=True)
class PytestEnded:
    exit_code: int


FromZygote = Union[Ready, Forked, Exited]
FromRunner = Union[
    StandIns,
    Unsupported,
    CannotRun,
    Loading,
    NotLoaded,
    Listed,
    WantsTests,
    Running,
    Ran,
    Lowering,
    Recall,
    Remember,
    Compile,
    Waiting,
    Reported,
    Void,
    PytestEnded,
]
FromHost = Union[Fork, Job, Orders, NextTests, Compiled, Recalled]
Message = Union[FromZygote, JobDone, FromRunner, FromHost]

_PARTS = (Built, Failure, Gpu, Kernel, Checked, Lowered, Reassembly, Result, SpotCheck, Tier, WrongElement)
_TYPES = {kind.__name__: kind for kind in (*get_args(Message), *_PARTS)}
# No test's id, variable or constexpr has this name, so it tells a record from a plain dict.
_TYPE_KEY = "\0"


def encode(value: object) -> bytes:
    """A message, or any JSON-like value that holds parts of one, as a line."""
    return json.dumps(value, default=_as_fields).encode() + b"\n"


def decode(line: bytes | bytearray) -> Any:
    return json.loads(line, object_hook=_from_fields)


def _as_fields(record: object) -> dict[str, Any]:
    name = type(record).__name__
    if _TYPES.get(name) is not type(record):
        raise TypeError(f"a {name} cannot be part of a message")
    return {_TYPE_KEY: name, **values_of(record)}


def _from_fields(fields: dict[str, Any]) -> Any:
    name = fields.pop(_TYPE_KEY, None)
    return fields if name is None else _TYPES[name](**fields)
