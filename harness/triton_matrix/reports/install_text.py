"""Words how to install a recommended pair, and what comes of it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from triton_matrix.analysis import install_commands
from triton_matrix.analysis.message_shapes import portable
from triton_matrix.analysis.ratings import Option
from triton_matrix.config.releases import Releases
from triton_matrix.config.versions import public
from triton_matrix.reports.document import Block, Code, Line, Paragraph, Verbatim
from triton_matrix.reports.english import clipped, listed
from triton_matrix_probe.contract.records import TORCH_COMPILE_PASSED, Cell


def blocks(options: Sequence[Option], known: Releases) -> Iterator[Block]:
    by_commands = defaultdict(list)
    for option in options:
        commands = tuple(install_commands.commands(option.about, known))
        by_commands[commands, install_commands.needs_vendor_torch(option.about)].append(option)
    for (commands, stood_in), group in by_commands.items():
        cell, where = group[0].about, listed([option.entry.gpu for option in group])
        if stood_in:
            yield Paragraph([_untested_vendor(cell, where, known)])
        elif not commands:
            yield Paragraph(
                [f"The builds tested on {where} are from no known index, so they cannot be installed by name."]
            )
        else:
            remarks = [f"# {where}"] if len(by_commands) > 1 else []
            if cell.torch_stand_in:
                remarks.append(f"# tested with torch {cell.torch}, not with this build of it")
            yield Verbatim("\n".join([*remarks, *commands]), "sh")
            off_pin = _off_pin(group) if cell.off_pin else []
            yield Paragraph(["With uv, put ", Code("uv"), " before ", Code("pip"), ".", *off_pin])


def torch_compile(options: Sequence[Option], where: str = "with this pair") -> list[str]:
    """Of one pair that is off torch's pin."""
    outcomes = [cell.about.torch_compile for option in options for cell in option.entry.cells]
    if errors := [outcome for outcome in outcomes if outcome not in ("", TORCH_COMPILE_PASSED)]:
        return [Code("torch.compile"), f" is broken {where}: ", Code(clipped(portable(errors[0]), 200)), "."]
    if TORCH_COMPILE_PASSED in outcomes:
        return [Code("torch.compile"), f" still builds its kernels {where}, going by one small function."]
    return [Code("torch.compile"), f" was not checked {where}."]


def _off_pin(options: Sequence[Option]) -> Line:
    return [
        f" torch {public(options[0].about.torch)} asks for another Triton, so pip warns of a conflict.",
        " Install Triton last, since installing a package that needs torch puts the other one back. ",
        *torch_compile(options),
    ]


def _untested_vendor(cell: Cell, where: str, known: Releases) -> str:
    """There is no command, since no pair was tested that runs on these GPUs."""
    vendor = "ROCm" if cell.vendor == "amd" else "XPU"
    text = f"For {where}, the tests ran with torch {cell.torch} and not a {vendor} build"
    text += f", so this is not a tested {vendor} pin."
    if torch := install_commands.vendor_torch(cell, known):
        return f"{text} The {vendor} build that comes with Triton {cell.triton} is torch {torch}."
    return text
