"""Words advice as a FAQ. It holds no date, commit or line number, so it goes stale only when the advice changes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from packaging.requirements import InvalidRequirement, Requirement

from triton_matrix.analysis import install_commands
from triton_matrix.analysis.advice import Advice, Doubt, GpuAdvice, Option, Standing, blame
from triton_matrix.analysis.causes import Cause, TestFailure
from triton_matrix.analysis.findings import Findings
from triton_matrix.config import gpus
from triton_matrix.config.releases import Releases
from triton_matrix.config.versions import public, selects, version_order
from triton_matrix.reports import cause_text, entry_text
from triton_matrix.reports.document import Block, Bullets, Code, Heading, Line, Paragraph, Table, Verbatim, joined
from triton_matrix.reports.english import clipped, counted, listed
from triton_matrix_probe.contract import tiers
from triton_matrix_probe.contract.records import Cell
from triton_matrix_probe.contract.tiers import Tier

_MOST_CAUSES = 30
_MOST_KERNELS = 8
_BLAME = {
    "triton": "",
    "torch": " The same Triton passes with another torch, so torch is at fault.",
    "either": " The results do not show that Triton is at fault, rather than torch or the code.",
}


def blocks(advice: Advice, findings: Findings, known: Releases) -> Iterator[Block]:
    yield Heading(["Which Triton version should I install?"])
    if advice.pin and (advice.pin.standing < Standing.FAILS or len(advice.covered) == 1):
        yield from _recommendation(advice.pin.options, findings, known)
    else:
        if len(advice.covered) > 1:
            yield Paragraph(["No one version is clean on all of these GPUs."])
        by_pair = defaultdict(list)
        for best in (each.best for each in advice.gpus if each.best):
            by_pair[best.entry.toolchain, best.standing].append(best)
        for options in by_pair.values():
            yield from _recommendation(options, findings, known)
    if lacking := [each.gpu for each in advice.gpus if not each.best]:
        yield Paragraph([f"No version is clean on {listed(lacking)}, and none can be recommended."])
    yield Table(["GPU", "Use", "Avoid", "Unproven"], list(_rows(advice, findings)))
    yield Bullets(list(_caveats(advice, findings)))
    yield from _causes(advice, findings)


def what_passed(option: Option) -> str:
    """Such as "works", or "compiles, 2 of 5 on hardware"."""
    entry = option.entry
    flawed = entry.failed or option.standing != Standing.CLEAN
    if entry.tier.runs_on_target and flawed:
        return f"passes on {entry.tier.place}"
    return ", ".join([entry.tier.pass_word, *entry_text.where_executed(entry, word_says_tier=True)])


def doubt(found: Doubt | None) -> str:
    if found is None:
        return ""
    return {
        "not run": "not run",
        "partly run": "not run in full",
        "unsupported": "unsupported",
        "no pass": "no test passed",
        "inconclusive": "most tests were inconclusive",
        "misses failing tests": f"no verdict on {counted(found.tests, 'test')} that another version fails",
        "few verdicts": f"a verdict on only {found.tests:,} of {found.out_of:,} tests",
    }[found.reason]


def pair_name(cell: Cell) -> str:
    """A torch that only stood in is no part of the advice."""
    triton = f"Triton {cell.triton}"
    return triton if install_commands.needs_vendor_torch(cell) else f"{triton} with torch {public(cell.torch)}"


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


def _recommendation(options: Sequence[Option], findings: Findings, known: Releases) -> Iterator[Block]:
    standing = max(option.standing for option in options)
    named = min((option.about for option in options), key=install_commands.needs_vendor_torch)
    where = listed([option.entry.gpu for option in options])
    if standing == Standing.CLEAN:
        yield Paragraph([f"On {where}, use {pair_name(named)}. {_support(options)}"])
    else:
        flawed = listed([option.entry.gpu for option in options if option.standing != Standing.CLEAN])
        subject = "The least bad" if where == flawed else f"The least bad for {where}"
        choice = f"{subject} is {pair_name(named)}"
        if standing == Standing.SHARED_FAILURES:
            yield Paragraph([f"No version is clean on {flawed}. {choice}: it fails only what every version fails."])
        else:
            yield Paragraph([f"No version is clean on {flawed}. {choice}, in which this is broken:"])
            broken = findings.causes.group(failure for option in options for failure in option.failures)
            yield Bullets.first([_brief(cause) for cause in broken])
    yield from _installation(options, known)


def _support(options: Sequence[Option]) -> str:
    """It says of all the GPUs only what holds for the one that was checked least."""
    weakest = min((option.entry.tier for option in options), key=lambda tier: tier.strength)
    if weakest.runs_on_target:
        return f"It {weakest.pass_word}: every test passed on {weakest.place}."
    if proven := [option.entry.gpu for option in options if option.entry.tier.runs_on_target]:
        others = f"it only {weakest.pass_word}" if weakest.computes_values else "it is known only to compile"
        return f"It works on {listed(proven)}; on the others {others}."
    if any(option.entry.tests_on_target for option in options):
        return f"It {weakest.pass_word}, and some of the tests passed on hardware."
    return f"It {weakest.pass_word}, and was not run on hardware."


def _installation(options: Sequence[Option], known: Releases) -> Iterator[Block]:
    by_commands = defaultdict(list)
    for option in options:
        commands = tuple(install_commands.commands(option.about))
        by_commands[commands, install_commands.needs_vendor_torch(option.about)].append(option)
    for (commands, stood_in), group in by_commands.items():
        cell, where = group[0].about, listed([option.entry.gpu for option in group])
        if stood_in:
            yield from _untested_installation(cell, [option.entry.gpu for option in group], known)
        elif not commands:
            yield Paragraph(
                [f"The builds tested on {where} are from no known index, so they cannot be installed by name."]
            )
        else:
            remarks = []
            if len(by_commands) > 1:
                remarks.append(f"# {where}")
            if cell.off_pin:
                remarks.append(f"# torch {public(cell.torch)} pins another Triton, so the last step overrides it")
            if cell.torch_stand_in:
                remarks.append(f"# tested with torch {cell.torch}, not with this build of it")
            yield Verbatim("\n".join([*remarks, *commands]), "sh")


def _untested_installation(cell: Cell, names: Sequence[str], known: Releases) -> Iterator[Block]:
    vendor = "ROCm" if cell.vendor == "amd" else "XPU"
    warning = (
        f"On {listed(names)}, torch {cell.torch} stood in for the {vendor} build, so this is not a tested {vendor} pin."
    )
    if torch := install_commands.vendor_torch(cell, known):
        check = f"triton-matrix run --triton {cell.triton} --torch {torch} --gpu {','.join(names)}"
        yield Paragraph([f"{warning} This untested build comes with that version; ", Code(check), " tests it."])
        yield Verbatim(install_commands.vendor_command(torch), "sh")
    else:
        yield Paragraph([warning])


def _rows(advice: Advice, findings: Findings) -> Iterator[list[str]]:
    rows = defaultdict(list)
    for each in advice.gpus:
        usable = [option for option in each.options if option.standing < Standing.FAILS]
        use = _grouped(((option, _qualified(option)) for option in usable), findings)
        unproven = _grouped(((option, doubt(option.doubt)) for option in each.having(Standing.UNPROVEN)), findings)
        rows[use or "none", _names(each.having(Standing.FAILS), findings) or "-", unproven or "-"].append(each.gpu)
    return ([", ".join(names), *row] for row, names in rows.items())


def _qualified(option: Option) -> str:
    parts = [what_passed(option)]
    if option.standing != Standing.CLEAN:
        parts.append("not clean")
    if option.about.torch_stand_in:
        parts.append("torch stood in")
    return ", ".join(parts)


def _grouped(remarks: Iterable[tuple[Option, str]], findings: Findings) -> str:
    by_remark = defaultdict(list)
    for option, remark in remarks:
        by_remark[remark].append(option)
    return "; ".join(f"{_names(options, findings)} ({remark})" for remark, options in by_remark.items())


def _names(options: Iterable[Option], findings: Findings) -> str:
    return ", ".join(findings.matrix.name(option.entry.toolchain) for option in options)


def _caveats(advice: Advice, findings: Findings) -> Iterator[Line]:
    matrix = findings.matrix
    options = [option for each in advice.gpus for option in each.options]
    tried = {option.entry.toolchain for option in options if option.entry.verdicts}
    by_torch = defaultdict(list)
    for toolchain in (toolchain for toolchain in matrix.toolchains if toolchain in tried):
        by_torch[toolchain.torch].append(toolchain.triton_name(matrix.toolchains))
    pairs = "; ".join(f"{listed(tritons)} with torch {torch}" for torch, tritons in by_torch.items())
    yield [f"Tested: Triton {pairs}. Nothing is known of any other." if pairs else "Nothing was tested."]
    shown = {option.entry.tier for option in options if option.entry.verdicts}
    yield from ([_meaning(tier)] for tier in tiers.TIERS if tier in shown and not tier.runs_on_target)
    usable = [option for option in options if option.standing < Standing.FAILS]
    for tier in tiers.TIERS:
        if unchecked := [option.entry.cells[0] for option in usable if tier in option.unchecked_in]:
            where = cause_text.places(unchecked, matrix)
            yield [f"Triton {where} was not run on {tier.place} for a test that another version fails there."]
    for declared, versions in allowed_failures(advice).items():
        yield ["This project declares ", Code(declared), f", which allows the failing {listed(versions)}."]
    if wrong := [cell for cell in matrix.cells if not cell.tier.speaks_for_gpu and cell.failures]:
        yield [f"Tests also fail with Triton {cause_text.places(wrong, matrix)}, which this advice does not weigh."]
    if matrix.unreadable:
        yield ["Some result files could not be read, so a failure may be missing."]


def _meaning(tier: Tier) -> str:
    if tier.computes_values:
        return f'"{tier.pass_word}" means that {tier.pass_meaning}'
    return f'"{tier.pass_word}" means that every kernel compiles and fits that GPU, not that its values are right.'


def _causes(advice: Advice, findings: Findings) -> Iterator[Block]:
    telling = [failure for each in advice.gpus for option in each.options for failure in option.failures]
    causes = findings.causes.group(telling)
    for cause in causes[:_MOST_CAUSES]:
        yield Heading([Code(clipped(cause.headline, 200))], 2)
        yield from _what_to_do(cause, advice, findings)
        yield Bullets([*_facts(cause), *cause_text.upstream(cause)])
    if len(causes) > _MOST_CAUSES:
        yield Heading(["Other failures"], 2)
        yield Bullets([_brief(cause) for cause in causes[_MOST_CAUSES:]])
    shared = findings.causes.group(failure for each in advice.gpus for failure in each.shared)
    if shared:
        yield Heading(["What fails with every version tested?"])
        yield Paragraph(["Changing Triton does not help with these, so they play no part in the choice above."])
    for cause in shared[:_MOST_CAUSES]:
        yield Heading([Code(clipped(cause.headline, 200))], 2)
        where = _gpu_names(cell.about for cell in cause.cells)
        yield Bullets([[f"on {where}"], *_facts(cause), *cause_text.upstream(cause)])


def _what_to_do(cause: Cause, advice: Advice, findings: Findings) -> Iterator[Block]:
    sentences = defaultdict(list)
    for each in advice.gpus:
        failing = [option for option in each.options if any(failure.cause == cause.id for failure in option.failures)]
        if failing:
            failures = [failure for failure in cause.failures if failure.cell.about.gpu == each.gpu]
            sentences[_sentence(each, failing, failures, findings)].append(failing[0].about)
    for sentence, cells in sentences.items():
        yield Paragraph([f"On {_gpu_names(cells)}, {sentence}"])


def _sentence(gpu: GpuAdvice, failing: Sequence[Option], failures: Sequence[TestFailure], findings: Findings) -> str:
    culprit = blame(failures, gpu.options)
    names = [
        findings.matrix.name(option.entry.toolchain)
        if culprit == "triton"
        else f"{option.about.triton} with torch {option.about.torch}"
        for option in failing
    ]
    strongest = max((failure.cell.tier for failure in failures), key=lambda tier: tier.strength)
    seen = f"on {strongest.place}" if strongest.computes_values else "without a GPU"
    sentence = f"avoid Triton {listed(names)} (seen {seen}).{_BLAME[culprit]}"
    if gpu.best and gpu.best.standing < Standing.FAILS:
        return f"{sentence} Use {pair_name(gpu.best.about)} ({_qualified(gpu.best)})."
    return sentence


def _facts(cause: Cause) -> Iterator[Line]:
    if cause.conditions:
        yield [cause_text.separating(cause)]
    if names := list(dict.fromkeys(fault.name for fault in cause.kernels)):
        line = ["in the kernel " if len(names) == 1 else "in the kernels "]
        line += joined([Code(name) for name in names[:_MOST_KERNELS]])
        if len(names) > _MOST_KERNELS:
            line.append(f" and {len(names) - _MOST_KERNELS} more")
        yield line
    yield [f"fails ({cause.kind}) in ", *cause_text.some(cause.tests)]


def _brief(cause: Cause) -> Line:
    return [Code(clipped(cause.headline, 200)), f" ({counted(len(cause.tests), 'test')})"]


def _gpu_names(cells: Iterable[Cell]) -> str:
    """Such as "Hopper (h100, h800) and Ada (rtx4090)"."""
    by_family: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for cell in cells:
        by_family[gpus.family(cell.arch)][cell.gpu] = None
    return listed([f"{family} ({', '.join(ids)})" if family else ", ".join(ids) for family, ids in by_family.items()])
