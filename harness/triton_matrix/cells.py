"""What a plan consists of: the records that pass from planning to environments and runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from triton_matrix_probe.records import Evidence, Gpu


@dataclass(frozen=True, kw_only=True)
class EnvironmentSpec:
    """An environment as it was asked for."""

    name: str  # safe as a file name
    triton: str  # "3.2.0", "3.0-nightly"; empty for an existing interpreter
    torch: str
    existing_python: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Environment:
    """An environment that is ready to run, with what was found in it."""

    python: Path
    python_version: str
    triton: str
    triton_distribution: str
    triton_build: str  # a hash of Triton's files
    torch: str  # with its build tag
    fingerprint: str  # changes whenever anything that is installed does
    lock: str = ""
    off_pin: bool = False
    triton_source: str = ""
    torch_index: str = ""
    declared_triton: str = ""
    borrowed: bool = False  # from `--python`: nothing may be written into it


@dataclass(frozen=True, kw_only=True)
class Device:
    """A real GPU in this machine."""

    gpu: Gpu
    driver: str
    visibility: Mapping[str, str]  # environment variables that leave only this one visible


@dataclass(frozen=True, kw_only=True)
class PlannedCell:
    environment: EnvironmentSpec
    gpu: Gpu  # on the interpreter, the GPU that host code is told it has
    evidence: Evidence
    variables: Mapping[str, str] = field(default_factory=dict)
    devices: tuple[Device, ...] = ()  # on hardware; none if that GPU is absent

    @property
    def gpu_id(self) -> str:
        return "cpu" if self.evidence == "interpreted" else self.gpu.id


@dataclass(frozen=True, kw_only=True)
class Plan:
    root: Path  # the project's directory, in which pytest runs
    paths: tuple[str, ...]  # as pytest takes them there
    pytest_args: tuple[str, ...]
    requirements: tuple[str, ...]  # added to every environment
    cells: tuple[PlannedCell, ...]
    out: Path
    cache: Path
    jobs: int
    use_cache: bool = True
    compile_timeout: float = 300
    test_timeout: float = 900  # not counting waits for the compiler
    each_config: bool = False  # on hardware, check values with every autotune config that fits
    compile_only: bool = False  # fill the cache for hardware cells, and leave running them to another machine
    changed_since: str | None = None
    shard: tuple[int, int] | None = None  # (I, N), counted from 1
    costs: tuple[Path, ...] = ()  # earlier results, by whose times the shards are balanced
