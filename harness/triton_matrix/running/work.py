"""What the runners of one pass are given: its tests, its time limits, and its place in the run."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from triton_matrix.running.cell_results import CellResults, Measured
from triton_matrix.running.workload import Workload
from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.failures import Failure


@dataclass(kw_only=True)
class Work:
    """The tests of one pass over a cell, which its runners share."""

    results: CellResults
    deliver: Callable[[Measured], None]
    make_batches: Callable[[], list[list[str]]]  # called once the tests are known
    repeats_finished_tests: bool = False  # for the sake of later ones, which may rest on them
    is_final: bool = True  # or else another pass follows, for what is `void`
    alone: bool = False  # no other runner of this command is at work meanwhile
    not_loaded: dict[str, Measured] = field(default_factory=dict)  # by path
    void: set[str] = field(default_factory=set)
    on_void: Callable[[str, str], None] = lambda *_: None  # with the test, and any error that it met
    deadly: set[str] = field(default_factory=set)  # the tests that ended their runner
    crashed_once: set[str] = field(default_factory=set)  # the paths whose loading a signal has ended
    batches: deque[list[str]] | None = None
    listed: asyncio.Event = field(default_factory=asyncio.Event)  # by a runner, since the pass began or resumed
    is_paused: bool = False  # its runners end with the batches that they have

    @property
    def remains(self) -> bool:
        """Whether there is a batch to hand out now."""
        return not self.is_paused and (self.batches is None or bool(self.batches))

    def pause(self) -> None:
        self.is_paused = True

    def resume(self) -> None:
        self.is_paused = False
        self.listed.clear()

    def take_batch(self) -> list[str]:
        """The first that is in an urgent file, or else the first."""
        assert self.batches
        files, urgent = self.results.files or {}, self.results.urgent_files
        batch = next((each for each in self.batches if urgent and files[each[0]] in urgent), self.batches[0])
        self.batches.remove(batch)
        return batch


@dataclass(frozen=True, kw_only=True)
class Timeouts:
    test: float
    compile: float


@dataclass(frozen=True, kw_only=True)
class Watch:
    """Where a pass stands in the run, and who is told of its compiles."""

    step: int
    workload: Workload = field(default_factory=Workload)
    on_fatal_compile: Callable[[str, messages.Compile, Failure], None] = lambda *_: None  # with the test that asked
    project: str = ""  # a digest that changes with any of its files
    has_a_budget: bool = False
