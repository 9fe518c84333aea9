"""What to send upstream for a cause: a standalone script and a report, or else the command that shows it again."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from triton_matrix.analysis import install_commands
from triton_matrix.analysis.causes import COMPILER_KINDS, Cause, TestFailure, kernel_cause
from triton_matrix.config.releases import Releases
from triton_matrix.config.versions import public
from triton_matrix.reports import cause_text
from triton_matrix.reports.document import Block, Bullets, Code, Heading, Line, Link, Paragraph, Verbatim, joined
from triton_matrix.reports.english import clipped, listed
from triton_matrix.results.kernel_configs import config_text
from triton_matrix.results.merging import Matrix, MergedCell
from triton_matrix_probe.contract.records import WHOLE_SUITE, Cell, Kernel


@dataclass(frozen=True)
class Reproducer:
    cell: MergedCell
    kernel: Kernel  # holds the script

    @property
    def only_compiles(self) -> bool:
        return self.kernel.outcome in COMPILER_KINDS


def find(cause: Cause) -> Reproducer | None:
    """The shortest script for the newest Triton that has one."""
    found = [
        Reproducer(cell, kernel)
        for cell in dict.fromkeys(failure.cell for failure in cause.failures if failure.kernels)
        for kernel in cell.kernels()
        if kernel.reproducer and kernel_cause(kernel) == cause.id
    ]
    return max(found, key=lambda each: (each.cell.toolchain.order, -len(each.kernel.reproducer)), default=None)


def command(failure: TestFailure, known: Releases) -> str:
    """Runs that one test in that one cell."""
    cell, test = failure.cell.about, failure.result.test
    torch = cell.torch if cell.torch_index or install_commands.torch_index(cell) else public(cell.torch)
    words = ["triton-matrix", "run", *(cell.paths if test == WHOLE_SUITE else [test])]
    words += ["--triton", _triton_word(cell, known), "--torch", torch, "--on", cell.tier.name]
    if cell.tier.speaks_for_gpu:
        words += ["--gpu", cell.gpu]
    words += [word for requirement in cell.requirements for word in ("--with", requirement)]
    words += ["--out", f"reproduce-{failure.cause}"]
    if cell.pytest_args:
        words += ["--", *cell.pytest_args]
    return shlex.join(words)


def upstream_report(
    cause: Cause, reproducer: Reproducer, script_name: str, matrix: Matrix, known: Releases
) -> Iterator[Block]:
    cell, kernel = reproducer.cell.about, reproducer.kernel
    yield Heading([f"Triton {cell.triton} on {cell.arch}: ", Code(clipped(cause.headline, 120))])
    yield Verbatim(kernel.message, "text")
    yield Bullets(list(_circumstances(cause, reproducer, matrix)))
    yield Heading(["To reproduce"], 2)
    if reproducer.only_compiles:
        yield Paragraph(["The script only compiles. It needs no GPU and no torch."])
    else:
        yield Paragraph([f"The script makes one launch and checks its results. It needs torch and an {cell.arch} GPU."])
    yield Verbatim(f"{install_commands.triton_command(cell, known)}\n{shlex.join(['python', script_name])}", "sh")
    yield Verbatim(kernel.reproducer, "python")


def _circumstances(cause: Cause, reproducer: Reproducer, matrix: Matrix) -> Iterator[Line]:
    cell, kernel = reproducer.cell.about, reproducer.kernel
    python = f", Python {cell.python}" if cell.python else ""
    yield [f"Versions: {cell.triton_distribution} {cell.triton}{python}; first seen with torch {cell.torch}"]
    yield [f"Target: {cell.arch} ({cell.gpu if cell.card else cell.device_name or cell.gpu})"]
    yield ["Kernel: ", Code(kernel.name), f" ({kernel.file}:{kernel.line})"]
    yield ["Config: ", Code(config_text(kernel.config))]
    if cause.conditions:
        yield [f"It fails {cause_text.separating(cause)}"]
    yield [f"Seen with Triton {cause_text.places(cause.cells, matrix)}"]
    tests = {failure.result.test for failure in cause.failures if failure.cell is reproducer.cell}
    passing = [
        other.about.triton
        for other in matrix.cells
        if other.about.gpu == cell.gpu
        and (reproducer.only_compiles or other.tier.computes_values)
        and all(test in other.verdicts and other.results[test].status == "pass" for test in tests)
    ]
    if passing:
        verb = "compiles" if reproducer.only_compiles else "passes"
        yield [f"For the same target, it {verb} with Triton {listed(list(dict.fromkeys(passing)))}"]
    if cause.signature and cause.signature.links:
        yield ["Perhaps already reported: ", *joined([Link(link) for link in cause.signature.links])]


def _triton_word(cell: Cell, known: Releases) -> str:
    if install_commands.is_wheel(cell):
        return cell.triton_source
    return next((name for name, build in known.named.items() if build.version == cell.triton), public(cell.triton))
