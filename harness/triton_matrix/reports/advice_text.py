"""Words advice as a FAQ. It holds no date, commit or line number, so it goes stale only when the advice changes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from packaging.requirements import InvalidRequirement, Requirement

from triton_matrix.analysis import install_commands, ratings
from triton_matrix.analysis.advice import Advice, GpuAdvice
from triton_matrix.analysis.findings import Findings
from triton_matrix.analysis.message_shapes import portable
from triton_matrix.analysis.ratings import Option, Standing
from triton_matrix.config.releases import Releases
from triton_matrix.config.versions import public, selects, version_order
from triton_matrix.reports import (
    cause_text,
    errors_text,
    install_text,
    names,
    needs_text,
    pair_text,
    sample_text,
    tier_text,
)
from triton_matrix.reports.document import Block, Bullets, Code, Heading, Line, Paragraph, Table
from triton_matrix.reports.english import clipped, listed
from triton_matrix.results.merging import MergedCell
from triton_matrix_probe.contract import tiers
from triton_matrix_probe.contract.tiers import Tier

_COLUMNS = ("Use", "Least bad", "Avoid", "Cannot run", "Unproven")


def blocks(advice: Advice, findings: Findings, known: Releases) -> Iterator[Block]:
    yield Heading(["Which Triton version should I install?"])
    yield from _answer(advice, findings, known)
    yield Heading(["Which other versions can I use?"])
    if needs := list(needs_text.lines(advice, findings.matrix, known)):
        yield Paragraph(["Among the versions that were tested:"])
        yield Bullets(needs)
    yield _table(advice, findings)
    if remarks := [*_obstacles(advice, findings), *_declared(advice)]:
        yield Bullets(remarks)
    yield from errors_text.blocks(advice, findings)
    yield Heading(["What was tested?"])
    yield Bullets([*_pairs_tested(advice, findings), *_unseen(findings), *_caveats(advice, findings)])


def allowed_failures(advice: Advice) -> dict[str, list[str]]:
    """The project's declared requirement, with the failing versions that it allows."""
    found = defaultdict(set)
    for option in (option for each in advice.gpus for option in each.having(Standing.FAILS)):
        about = option.about
        if about.declared_triton and _allows(about.declared_triton, about.triton):
            found[about.declared_triton].add(about.triton)
    return {declared: sorted(versions, key=version_order) for declared, versions in found.items()}


def _allows(requirement: str, version: str) -> bool:
    try:
        return selects(str(Requirement(requirement).specifier), version)
    except InvalidRequirement:
        return False


def _answer(advice: Advice, findings: Findings, known: Releases) -> Iterator[Block]:
    joint = advice.pin.options if advice.pin and advice.pin.standing.usable else ()
    chosen = {option.entry.gpu: option for option in joint}
    by_pair = defaultdict(list)
    for each in advice.gpus:
        if option := chosen.get(each.gpu, each.best):
            by_pair[option.about.triton, public(option.about.torch)].append(option)
    if len(by_pair) > 1:
        yield Paragraph(["It depends on your GPU."])
    for options in by_pair.values():
        yield from _recommendation(options, advice, findings)
        yield from install_text.blocks(options, known)
    by_reason = defaultdict(list)
    for each in (each for each in advice.gpus if not each.best):
        by_reason[_why_none(each)].append(each.gpu)
    for reason, gpus in by_reason.items():
        yield Paragraph([f"There is no advice for {listed(gpus)}: {reason}."])
    if recommended := [option for options in by_pair.values() for option in options]:
        yield Paragraph([sample_text.sentences(recommended, findings)])
        yield from _without_ptxas(recommended)


def _without_ptxas(recommended: Sequence[Option]) -> Iterator[Block]:
    nvidia = [option for option in recommended if option.about.vendor == "nvidia"]
    if on_cpus := [option for option in nvidia if not any(tier.needs_device for tier in option.entry.tiers)]:
        where = "" if len(on_cpus) == len(recommended) else f" for {_gpus(on_cpus)}"
        rest = " is unchecked: wrong values that arise there, as they often have on Hopper, show only on a real GPU."
        yield Paragraph([f"The advice{where} rests on CPUs alone, so ", Code("ptxas"), rest])


def _why_none(gpu: GpuAdvice) -> str:
    if len(gpu.having(Standing.CANNOT_RUN)) == len(gpu.options):
        return "none of the versions tested can run there"
    if not all(option.run_in_full for option in gpu.options):
        return "the tests were not run in full"
    return "every version fails there" if gpu.has_say else "no test of a kernel passed there"


def _recommendation(options: Sequence[Option], advice: Advice, findings: Findings) -> Iterator[Block]:
    pair = pair_text.name(min((option.about for option in options), key=install_commands.needs_vendor_torch))
    clean = [option for option in options if option.standing == Standing.CLEAN]
    flawed = [option for option in options if option.standing != Standing.CLEAN]
    if clean:
        yield Paragraph([f"On {_gpus(clean)}, use {pair}. {_support(clean)}"])
    if not flawed:
        return
    broken = [failure for option in flawed for failure in (*option.failures, *option.shared)]
    problems = list(map(errors_text.brief, findings.causes.group(broken)))
    by_doubt = defaultdict(list)
    for option in (option for option in flawed if option.doubt):
        by_doubt[pair_text.doubt(option.doubt)].append(option)
    problems += [[f"Unproven on {_gpus(group)}: {doubt}"] for doubt, group in by_doubt.items()]
    if unchecked := [option for option in flawed if option.standing.usable and not option.broken]:
        problems.append([f"On {_gpus(unchecked)}, it has no verdict on a test that the other versions fail"])
    flawed_gpus = {option.entry.gpu for option in flawed}
    rivals = [option for each in advice.gpus if each.gpu in flawed_gpus for option in each.options]
    all_broken = all(option.broken or option.standing == Standing.CANNOT_RUN for option in rivals)
    if all_broken and all(option.standing.usable for option in flawed):
        opening = f"No version is clean on {_gpus(flawed)}. Use {pair}, which fails only what every version fails"
    elif all_broken:
        opening = f"No version is clean on {_gpus(flawed)}. The least bad is {pair}, in which this is broken"
    else:
        opening = f"No version was shown to pass everything on {_gpus(flawed)}. The nearest is {pair}, but"
    yield Paragraph([opening + (":" if problems else ".")])
    if problems:
        yield Bullets.first(problems)


def _gpus(options: Iterable[Option]) -> str:
    return listed([option.entry.gpu for option in options])


def _support(options: Sequence[Option]) -> str:
    """It says of all the GPUs only what holds for the one that was checked least."""
    weakest = min((option.entry.tier for option in options), key=lambda tier: tier.strength)
    cells = [cell for option in options for cell in option.entry.cells]
    claim, names_a_card = tier_text.claim(weakest, cells), bool(tier_text.cards(weakest, cells))
    if any(option.entry.tier in option.entry.samples for option in options):
        return f"A sample of the suite passed on {weakest.place}, and the rest was not checked."
    if all(option.works for option in options):
        return f"It {weakest.pass_word}: the tests passed on {weakest.place}."
    if weakest.runs_on_target:
        return f"Some tests have no verdict, and the rest passed on {weakest.place}."
    if proven := [option for option in options if option.works]:
        others = f"it only {claim}" if weakest.computes_values else "it is known only to compile"
        others = f"it {claim}" if names_a_card else others
        return f"It works on {_gpus(proven)}; on the others {others}."
    if any(option.entry.tests_on_target for option in options):
        return f"It {claim}, and some of the tests passed on hardware."
    if names_a_card:
        return f"It {claim}, and was not run on {'that GPU' if len(options) == 1 else 'those GPUs'}."
    return f"It {claim}, and was not run on hardware."


def _table(advice: Advice, findings: Findings) -> Table:
    """GPUs that fare alike share a row, and a column without an entry is left out."""
    gpus_by_row = defaultdict(list)
    for each in advice.gpus:
        columns: dict[str, list[Option]] = {column: [] for column in _COLUMNS}
        for option in each.options:
            columns[_column(option, each)].append(option)
        gpus_by_row[tuple(_versions(options, findings) for options in columns.values())].append(each.gpu)
    shown = [number for number in range(len(_COLUMNS)) if any(row[number] for row in gpus_by_row)]
    rows = [[", ".join(gpus), *(row[number] or "-" for number in shown)] for row, gpus in gpus_by_row.items()]
    return Table(["GPU", *(_COLUMNS[number] for number in shown)], rows)


def _column(option: Option, gpu: GpuAdvice) -> str:
    if option.standing.usable:
        return "Use"
    if option is gpu.best and option.failures:
        return "Least bad"
    return {Standing.FAILS: "Avoid", Standing.CANNOT_RUN: "Cannot run"}.get(option.standing, "Unproven")


def _versions(options: Sequence[Option], findings: Findings) -> str:
    by_remark = defaultdict(list)
    for option in options:
        by_remark[_remark(option)].append(findings.matrix.name(option.entry.toolchain))
    return "; ".join(", ".join(group) + (f" ({remark})" if remark else "") for remark, group in by_remark.items())


def _remark(option: Option) -> str:
    if option.standing == Standing.UNPROVEN:
        return pair_text.doubt(option.doubt)
    if option.standing == Standing.FAILS and ratings.spared_pythons(option.failures):
        return f"with Python {listed(sorted({failure.python for failure in option.failures}, key=version_order))}"
    if option.standing.usable:
        flaw = ", not clean" if option.broken else ", with no verdict on what the others fail"
        return pair_text.what_passed(option) + ("" if option.standing == Standing.CLEAN else flaw)
    return ""


def _obstacles(advice: Advice, findings: Findings) -> Iterator[Line]:
    by_reason = defaultdict(list)
    for option in (option for each in advice.gpus for option in each.having(Standing.CANNOT_RUN)):
        by_reason[option.obstacle].append(option)
    for reason, options in by_reason.items():
        versions = list(dict.fromkeys(findings.matrix.name(option.entry.toolchain) for option in options))
        where = names.of_gpus(option.about for option in options)
        yield [f"Triton {listed(versions)} cannot run on {where}: ", Code(clipped(portable(reason), 200))]


def _declared(advice: Advice) -> Iterator[Line]:
    for declared, versions in allowed_failures(advice).items():
        yield ["This project declares ", Code(declared), f", which allows the failing {listed(versions)}."]


def _pairs_tested(advice: Advice, findings: Findings) -> Iterator[Line]:
    matrix = findings.matrix
    options = [option for each in advice.gpus for option in each.options if option.entry.verdicts]
    by_toolchain = {
        toolchain: own
        for toolchain in matrix.toolchains
        if (own := [option for option in options if option.entry.toolchain == toolchain])
    }
    by_torch = defaultdict(list)
    for toolchain in by_toolchain:
        by_torch[toolchain.torch].append(toolchain.triton_name(matrix.toolchains))
    pairs = "; ".join(f"{listed(tritons)} with torch {torch}" for torch, tritons in by_torch.items())
    pythons = sorted(set().union(*(option.entry.pythons for option in options)) - {""}, key=version_order)
    on_python = f", on Python {listed(pythons)}" if pythons else ""
    yield [f"Triton {pairs}{on_python}. Nothing is known of any other." if pairs else "Nothing was tested."]
    off_pin = defaultdict(list)
    for toolchain, own in by_toolchain.items():
        if own[0].about.off_pin:
            off_pin[tuple(install_text.torch_compile(own, "there"))].append(matrix.name(toolchain))
    for outcome, versions in off_pin.items():
        yield [f"Triton {listed(versions)} replaced the one that torch comes with. ", *outcome]


def _unseen(findings: Findings) -> Iterator[Line]:
    if coverage := findings.coverage:
        unreached = coverage.defined - coverage.reached
        untouched = {function.file for function in unreached} - {function.file for function in coverage.reached}
        if untouched:
            touched = {function.file for function in coverage.reached}
            # The shorter list says more.
            if 0 < len(touched) < len(untouched):
                modules = names.code_list(sorted(map(names.of_module, touched)), 20)
                yield ["The tests reached kernels only in ", *modules, "."]
            else:
                yield [
                    "No test reached a kernel in ",
                    *names.code_list(sorted(map(names.of_module, untouched)), 20, "or"),
                    ".",
                ]
        if others := sorted({function.name for function in unreached if function.file not in untouched}):
            opening = "In the modules that were tested, no test reached " if untouched else "No test reached "
            yield [opening, *names.code_list(others, 10, "or"), "."]
    if findings.left_out:
        yield ["The tests of ", *names.code_list(findings.left_out, 10), " are left out."]


def _caveats(advice: Advice, findings: Findings) -> Iterator[Line]:
    matrix = findings.matrix
    options = [option for each in advice.gpus for option in each.options]
    shown = {option.entry.tier for option in options if option.entry.verdicts}
    yield from ([_meaning(tier, matrix.cells)] for tier in tiers.TIERS if tier in shown and not tier.runs_on_target)
    usable = [option for option in options if option.standing.usable]
    for tier in tiers.TIERS:
        if unchecked := [option.entry.cells[0] for option in usable if tier in option.unchecked_in]:
            where = cause_text.places(unchecked, matrix)
            yield [f"Triton {where} was not run on {tier.place} for a test that another version fails there."]
    if wrong := [cell for cell in matrix.cells if not cell.tier.speaks_for_gpu and cell.failures]:
        yield [f"Tests also fail with Triton {cause_text.places(wrong, matrix)}, which this advice does not weigh."]
    if matrix.unreadable:
        yield ["Some result files could not be read, so a failure may be missing."]


def _meaning(tier: Tier, cells: Sequence[MergedCell]) -> str:
    if tier.computes_values:
        return f'"{tier_text.pass_word(tier, cells)}" means that {tier.pass_meaning}'
    return (
        f'"{tier.pass_word}" means that every kernel which the tests launch compiles and fits that GPU,'
        " not that its values are right. On a virtual GPU the real compiler runs, and its code is at most spot-checked."
    )
