"""Words the part of a FAQ that a user finds by searching for an error."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from triton_matrix.analysis import needs, ratings
from triton_matrix.analysis.advice import Advice, GpuAdvice
from triton_matrix.analysis.causes import RUN_KINDS, Cause, TestFailure
from triton_matrix.analysis.findings import Findings
from triton_matrix.analysis.ratings import Option
from triton_matrix.config.versions import version_order
from triton_matrix.reports import cause_text, names, needs_text, tier_text
from triton_matrix.reports.document import Block, Bullets, Code, Heading, Line, Link, Paragraph
from triton_matrix.reports.english import clipped, listed
from triton_matrix.results.toolchains import Toolchain

_MOST_CAUSES = 30
_MOST_MODULES = 8
_LONGEST_HEADLINE = 120
_BLAME = {
    "triton": "",
    "torch": " The same Triton passes with another torch, so torch is at fault.",
    "either": " The results do not show that Triton is at fault, rather than torch, Python or the code.",
}
_WHAT_HAPPENS = {
    "crash": "The process aborts",
    "compile": "Compiling fails",
    "resources": "The GPU's limits are exceeded",
    "timeout": "It hangs, or takes very long",
    "mismatch": "The values are wrong",
    "miscompile": "Triton emits wrong code",
    "device-fault": "The GPU faults",
    "race": "Warps race for shared memory",
    "import": "Importing fails",
    "error": "An exception is raised",
}
_NUMBER = re.compile(r"(\b\d+(?:\.\d+)?\b)")
_FIRST_SENTENCE = re.compile(r".{30,}?(?=\. [A-Z])")


def blocks(advice: Advice, findings: Findings) -> Iterator[Block]:
    telling = (failure for each in advice.gpus for option in each.options for failure in option.failures)
    if causes := findings.causes.group(telling):
        yield Heading(["What does this error mean?"])
    for cause in causes[:_MOST_CAUSES]:
        yield Heading(headline(cause), 2)
        yield from _what_to_do(cause, advice, findings)
        yield Bullets(list(_facts(cause)))
    yield from _remainder(causes)
    if shared := findings.causes.group(failure for each in advice.gpus for failure in each.shared):
        yield Heading(["What fails with every version tested?"])
        yield Paragraph(["No version was shown to pass these, so they play no part in the choice above."])
    for cause in shared[:_MOST_CAUSES]:
        yield Heading(headline(cause), 2)
        yield Paragraph([f"On {_gpus_of(cause)}, {_how_seen(cause.failures)}.{_other_pythons(cause.failures)}"])
        yield Bullets([*_facts(cause), *_untried(cause, advice, findings)])
    yield from _remainder(shared)


def headline(cause: Cause) -> Line:
    """What all its messages share, up to the end of the first sentence."""
    if cause.kind == "mismatch":  # the message is a test's, which no user sees
        return [*_subject(cause), ": wrong values"]
    if cause.kind == "miscompile":
        return [*_subject(cause), ": compiled wrongly"]
    variants = [_NUMBER.split(text) for text in {failure.headline for failure in cause.failures}]
    pieces = _NUMBER.split(cause.headline)
    alike = [variant for variant in variants if variant[::2] == pieces[::2]]
    text = "".join(same[0] if len(set(same)) == 1 else "..." for same in zip(*alike, strict=True))
    sentence = _FIRST_SENTENCE.match(text)
    return [Code(clipped(sentence[0] if sentence else text, _LONGEST_HEADLINE))]


def brief(cause: Cause) -> Line:
    """What breaks, where and how."""
    how = ["wrong values"] if cause.kind in ("mismatch", "miscompile") else headline(cause)
    return [*_subject(cause), f" on {_gpus_of(cause)}: ", *how]


def _remainder(causes: Sequence[Cause]) -> Iterator[Block]:
    if len(causes) > _MOST_CAUSES:
        yield Heading(["Other failures"], 2)
        yield Bullets([brief(cause) for cause in causes[_MOST_CAUSES:]])


def _parts(cause: Cause) -> list[needs.Part]:
    """Those of the most telling kind that it has."""
    parts = sorted({part for failure in cause.failures for part in needs.parts_of(failure)})
    return [part for part in parts if part.kind == parts[0].kind]


def _subject(cause: Cause) -> list[str]:
    return needs_text.subject(_parts(cause))


def _gpus_of(cause: Cause) -> str:
    return names.of_gpus(cell.about for cell in cause.cells)


def _what_to_do(cause: Cause, advice: Advice, findings: Findings) -> Iterator[Block]:
    by_sentence = defaultdict(list)
    for each in advice.gpus:
        failing = [option for option in each.options if any(failure.cause == cause.id for failure in option.failures)]
        if failing:
            by_sentence[_avoid(each, failing, _failures_on(each, cause), findings)].append(each)
    for sentence, gpus in by_sentence.items():
        where = names.of_gpus(gpu.options[0].about for gpu in gpus)
        way_out = _way_out(cause, gpus)
        cure = f" It does not happen with Triton {findings.matrix.name(way_out)}." if way_out else ""
        yield Paragraph([f"On {where}, {sentence}{cure}"])


def _untried(cause: Cause, advice: Advice, findings: Findings) -> Iterator[Line]:
    """The pairs that may yet be free of a failure which all the others have."""
    affected = {cell.about.gpu for cell in cause.cells}
    options = (option for gpu in advice.gpus if gpu.gpu in affected for option in gpu.options)
    able = (option for option in options if option.standing != ratings.Standing.CANNOT_RUN)
    if untried := [option.entry.cells[0] for option in able if option.broken.isdisjoint(cause.tests)]:
        yield [f"It was neither seen nor ruled out with Triton {cause_text.places(untried, findings.matrix)}."]


def _failures_on(gpu: GpuAdvice, cause: Cause) -> list[TestFailure]:
    return [failure for failure in cause.failures if failure.cell.about.gpu == gpu.gpu]


def _avoid(gpu: GpuAdvice, failing: Sequence[Option], failures: Sequence[TestFailure], findings: Findings) -> str:
    culprit = ratings.blame(failures, gpu.options)
    pairs = [
        findings.matrix.name(option.entry.toolchain)
        if culprit == "triton"
        else f"{option.about.triton} with torch {option.about.torch}"
        for option in failing
    ]
    # Where the least bad pair has it too, there may be nothing better to turn to.
    verb = "this affects" if gpu.best in failing else "avoid"
    return f"{verb} Triton {listed(pairs)} ({_how_seen(failures)}).{_other_pythons(failures) or _BLAME[culprit]}"


def _way_out(cause: Cause, gpus: Sequence[GpuAdvice]) -> Toolchain | None:
    """A pair that passes its tests on all of `gpus`: a recommended one, or else the newest."""

    def spared_on(gpu: GpuAdvice) -> set[Toolchain]:
        failures = _failures_on(gpu, cause)
        return {option.entry.toolchain for option in gpu.options if all(map(option.cures, failures))}

    recommended = {gpu.best.entry.toolchain for gpu in gpus if gpu.best}
    spared = set.intersection(*map(spared_on, gpus))
    return max(spared, key=lambda toolchain: (toolchain in recommended, toolchain.order), default=None)


def _how_seen(failures: Sequence[TestFailure]) -> str:
    strongest = max((failure.cell.tier for failure in failures), key=lambda tier: tier.strength)
    seen = f"seen on {tier_text.place(strongest, (failure.cell for failure in failures))}"
    pythons = sorted({failure.python for failure in failures} - {""}, key=version_order)
    return f"{seen}, with Python {listed(pythons)}" if pythons else seen


def _other_pythons(failures: Sequence[TestFailure]) -> str:
    spared = sorted(ratings.spared_pythons(failures), key=version_order)
    return f" It does not happen with Python {listed(spared)}." if spared else ""


def _facts(cause: Cause) -> Iterator[Line]:
    parts, what = _parts(cause), _WHAT_HAPPENS[cause.kind]
    files = sorted({part.file for part in parts})
    if parts[0].kind == "kernel":
        for file in files[:_MOST_MODULES]:
            kernels = [part.name for part in parts if part.file == file]
            yield [f"{what} in ", *names.code_list(kernels, 8), " (", Code(names.of_module(file)), ")."]
        if len(files) > _MOST_MODULES:
            yield ["Likewise in ", *names.of_modules(files[_MOST_MODULES:]), "."]
    elif parts[0].kind == "module":
        yield [f"{what} in ", *names.of_modules(files), "."]
    else:
        yield [f"{what} in ", *names.code_list(cause.tests, 2), "."]
    if parts[0].kind != "tests" and cause.kind in RUN_KINDS:
        yield ["It shows in ", *names.code_list(cause.tests, 2), "."]
    if cause.conditions:
        yield [f"It happens {cause_text.separating(cause)}."]
    known = cause.signature
    if known and not known.is_guess:
        if known.workaround:
            yield [f"Workaround: {known.workaround}."]
        if known.links:
            yield ["Reported in ", Link(known.links[0]), f", and fixed in {known.fixed_in}." if known.fixed_in else "."]
        elif known.fixed_in:
            yield [f"Fixed in {known.fixed_in}."]
