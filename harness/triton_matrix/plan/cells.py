"""What a plan consists of: the records that pass from planning to environments and runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from triton_matrix.config.releases import Index
from triton_matrix.plan import cards
from triton_matrix_probe.contract.records import Cell, Gpu
from triton_matrix_probe.contract.tiers import Tier


@dataclass(frozen=True, kw_only=True)
class Project:
    """The project under test. Its directory need not hold a package."""

    root: Path
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    install: bool = True  # if false, only its groups are installed


@dataclass(frozen=True, kw_only=True)
class EnvironmentSpec:
    """An environment as it was asked for."""

    name: str  # safe as a file name
    triton: str  # "3.2.0", "3.0-nightly"; empty for an existing interpreter
    torch: str
    asked_triton: str = ""  # what `triton` stands for, where torch's vendor numbers its own releases
    existing_python: Path | None = None
    off_pin: bool = False  # as far as is known before installing
    triton_distribution: str = "triton"
    triton_requirement: str = field(default="", repr=False)  # empty: the one torch pins; may hold credentials
    torch_requirement: str = ""  # empty: the release that pins this Triton, or else the newest
    needs: tuple[str, ...] = ()  # what a run needs beside the pair, unless a requirement says otherwise
    indexes: tuple[Index, ...] = ()
    python: str = ""  # a version or an interpreter to build on; empty: this one, if the pair has wheels for it
    pythons: str = ""  # the versions for which the pair has wheels, as a specifier
    requirements: tuple[str, ...] = ()  # from `--with` and the settings
    project: Project | None = None
    locks: Path | None = None  # the directory of lock files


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
    torch_compile: str = ""  # as `Cell.torch_compile` has it, once a run has found out
    triton_source: str = ""
    torch_index: str = ""
    declared_triton: str = ""
    borrowed: bool = False  # from `--python`: nothing may be written into it
    import_path: tuple[str, ...] = ()  # where its packages lie, editable ones included


# Builds an environment, or looks into an existing one. It raises NotRunError.
Prepare = Callable[[EnvironmentSpec], Environment]


@dataclass(frozen=True, kw_only=True)
class Device:
    """A real GPU in this machine."""

    gpu: Gpu
    driver: str
    visibility: Mapping[str, str]  # environment variables that leave only this one visible


@dataclass(frozen=True, kw_only=True)
class PlannedCell:
    environment: EnvironmentSpec
    target: Gpu  # what kernels are compiled for, and what host code is told it has
    tier: Tier
    variables: Mapping[str, str] = field(default_factory=dict)
    executors: tuple[Device, ...] = ()  # the real GPUs that run it, if its tier needs one and there is one
    card: Gpu | None = None  # the model that is to run it, if its tier borrows one
    fallback: Tier | None = None  # runs too, or in its place, if `auto` picked the tier that borrows one

    @property
    def gpu_id(self) -> str:
        return self.target.id if self.tier.speaks_for_gpu else "cpu"

    @property
    def imitates_target(self) -> bool:
        """Whether it speaks for a GPU without using one, so that another vendor's torch can stand in."""
        return self.tier.speaks_for_gpu and not self.tier.needs_device

    @property
    def lacks_executor(self) -> bool:
        return self.tier.needs_device and not self.executors

    @property
    def needed_gpu(self) -> Gpu | None:
        """The real GPU that a machine must have to execute it. None if it needs none, or if none would do."""
        if self.tier.borrows_device:
            return None if cards.obstacle(self.target, self.card) else self.card
        return self.target if self.tier.needs_device else None

    def why_not_run(self, compile_only: bool) -> str:
        """What stops it on this machine, whatever its environment holds, or ""."""
        if self.tier.borrows_device and not self.needed_gpu:
            return cards.obstacle(self.target, self.card)
        if self.needed_gpu and not self.executors and not compile_only:
            return f"this machine has no {self.needed_gpu.id}"
        return ""

    def on_cpu(self, tier: Tier) -> "PlannedCell":
        return replace(self, tier=tier, executors=(), card=None, fallback=None)

    def as_asked(self) -> Cell:
        """What is known of this cell before its environment exists."""
        spec = self.environment
        return Cell(
            triton=spec.triton,
            torch=spec.torch,
            gpu=self.gpu_id,
            evidence=self.tier.evidence,
            triton_distribution=spec.triton_distribution,
            off_pin=spec.off_pin,
            vendor=self.target.vendor,
            arch=self.target.arch,
            card=self.card.id if self.card and self.executors else "",
        )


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
    trace_timeout: float = 60  # for each run that traces a test's wrong values; 0 for no tracing
    each_config: bool = False  # where a GPU's code is executed, check values with every autotune config that fits
    spot_checks: bool = True
    assemble_all: bool = False
    compile_only: bool = False  # fill the cache for cells that need a GPU, and leave running them to another machine
    compiled_ahead: bool = False  # another job has done that, so they go straight to their GPU
    quick: bool = False  # stop after the steps that take a sample
    budget: float | None = None  # stop after this many seconds
    changed_since: str | None = None
    shard: tuple[int, int] | None = None  # (I, N), counted from 1
    costs: tuple[Path, ...] = ()  # earlier results, by whose times the shards are balanced

    @property
    def may_stop_early(self) -> bool:
        return self.quick or self.budget is not None
