"""The tiers: the ways in which a cell can be run, and what a pass in each is worth.

Code asks a tier what it does, and never which one it is. So a new tier is a record here and a module in the probe's
`tiers` package.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Tier:
    name: str  # after `--on`
    evidence: str  # in stored results and exports
    module: str  # in which the probe finds its `Executor`

    compiles: bool  # kernels are compiled for the cell's target, and checked against its limits
    computes_values: bool  # kernels are executed, so a test's own assertions mean something
    needs_device: bool  # they are executed by a real GPU
    speaks_for_gpu: bool  # its results are about the target, and not about the source alone
    runs_on_target: bool  # the target itself executes them, which alone shows that a kernel works

    strength: int  # the higher, the more a pass shows
    place: str  # ends the sentence "It ran on ..."
    pass_word: str  # what a table says of a pass
    pass_meaning: str  # and what its legend says of that word

    vendors: Sequence[str] = ("nvidia", "amd", "intel")  # whose GPUs it can have as its target

    @property
    def borrows_device(self) -> bool:
        """Whether a real GPU executes kernels that were compiled for another. Reports then name that card."""
        return self.needs_device and not self.runs_on_target


INTERPRETER = Tier(
    name="interpreter",
    evidence="interpreted",
    module="triton_matrix_probe.tiers.interpreter",
    compiles=False,
    computes_values=True,
    needs_device=False,
    speaks_for_gpu=False,
    runs_on_target=False,
    strength=0,
    place="the interpreter",
    pass_word="interprets",
    pass_meaning="the values are right on a CPU, which says nothing of a GPU.",
)
VIRTUAL = Tier(
    name="virtual",
    evidence="compiled",
    module="triton_matrix_probe.tiers.virtual",
    compiles=True,
    computes_values=False,
    needs_device=False,
    speaks_for_gpu=True,
    runs_on_target=False,
    strength=1,
    place="a virtual GPU",
    pass_word="compiles",
    pass_meaning="every launch compiles and fits that GPU; the tests' own checks of values did not run.",
)
EMULATOR = Tier(
    name="emulator",
    evidence="emulated",
    module="triton_matrix_probe.tiers.emulator",
    compiles=True,
    computes_values=True,
    needs_device=False,
    speaks_for_gpu=True,
    runs_on_target=False,
    strength=2,
    place="the emulator",
    pass_word="emulates",
    pass_meaning="the PTX that Triton emits for that GPU gives the right values on a CPU; ptxas was not checked.",
    vendors=("nvidia",),
)
OTHER_GPU = Tier(
    name="other-gpu",
    evidence="other-gpu",
    module="triton_matrix_probe.tiers.other_gpu",
    compiles=True,
    computes_values=True,
    needs_device=True,
    speaks_for_gpu=True,
    runs_on_target=False,
    strength=3,
    place="another GPU",
    pass_word="right",
    pass_meaning=(
        "the PTX that Triton emits for that GPU gave the right values on the one that is named;"
        " that GPU's own machine code was not checked."
    ),
)
HARDWARE = Tier(
    name="hardware",
    evidence="hardware",
    module="triton_matrix_probe.tiers.hardware",
    compiles=True,
    computes_values=True,
    needs_device=True,
    speaks_for_gpu=True,
    runs_on_target=True,
    strength=4,
    place="hardware",
    pass_word="works",
    pass_meaning="every test that counts passed on the real GPU.",
)

TIERS = (VIRTUAL, INTERPRETER, EMULATOR, OTHER_GPU, HARDWARE)
BY_NAME = {tier.name: tier for tier in TIERS}
BY_EVIDENCE = {tier.evidence: tier for tier in TIERS}
