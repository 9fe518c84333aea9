"""Words advice as a FAQ. It holds no date, commit or line number, so it goes stale only when the advice changes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from packaging.requirements import InvalidRequirement, Requirement

from triton_matrix.analysis import install_commands
from triton_matrix.analysis.advice import Advice, GpuAdvice, Option, Standing, blame
from triton_matrix.analysis.causes import Cause, Failure
from triton_matrix.analysis.findings import Findings
from triton_matrix.analysis.wording import clipped, counted, listed
from triton_matrix.config import gpus
from triton_matrix.config.releases import Releases
from triton_matrix.reports import cause_text
from triton_matrix.reports.document import Block, Bullets, Code, Heading, Line, Paragraph, Table, Verbatim, joined
from triton_matrix.results.toolchains import public, selects, version_order
from triton_matrix_probe.contract.records import Cell

_MOST_ENTRIES = 30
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
            by_pair[best.square.toolchain, best.standing].append(best)
        for options in by_pair.values():
            yield from _recommendation(options, findings, known)
    if lacking := [each.gpu for each in advice.gpus if not each.best]:
        yield Paragraph([f"No version is clean on {listed(lacking)}, and none can be recommended."])
    yield Table(["GPU", "Use", "Avoid", "Unproven"], list(_rows(advice, findings)))
    yield Bullets(list(_caveats(advice, findings)))
    yield from _entries(advice, findings)


def evidence(option: Option) -> str:
    square = option.square
    if square.if_passing == "works":
        return "passes on hardware" if square.failed or option.standing else "works"
    return "compiles" + (f", {square.on_hardware:,} of {len(square.verdicts):,} on hardware" * bool(square.on_hardware))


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
    where = listed([option.square.gpu for option in options])
    if standing == Standing.CLEAN:
        yield Paragraph([f"On {where}, use {pair_name(named)}. {_support(options)}"])
    else:
        flawed = listed([option.square.gpu for option in options if option.standing != Standing.CLEAN])
        choice = f"The least bad{f' for {where}' * (where != flawed)} is {pair_name(named)}"
        if standing == Standing.SHARED_FAILURES:
            yield Paragraph([f"No version is clean on {flawed}. {choice}: it fails only what every version fails."])
        else:
            yield Paragraph([f"No version is clean on {flawed}. {choice}, in which this is broken:"])
            broken = findings.causes.group(failure for option in options for failure in option.failures)
            yield Bullets.first([_brief(cause) for cause in broken])
    yield from _installation(options, known)


def _support(options: Sequence[Option]) -> str:
    real = [option.square.gpu for option in options if option.square.if_passing == "works"]
    if len(real) == len(options):
        return "It works: every test passed on hardware."
    if real:
        return f"It works on {listed(real)}; on the others it is known only to compile."
    if any(option.square.on_hardware for option in options):
        return "It compiles, and some of the tests passed on hardware."
    return "It compiles, and was not run on hardware."


def _installation(options: Sequence[Option], known: Releases) -> Iterator[Block]:
    by_commands = defaultdict(list)
    for option in options:
        by_commands[
            tuple(install_commands.commands(option.about)), install_commands.needs_vendor_torch(option.about)
        ].append(option)
    for (commands, stood_in), group in by_commands.items():
        cell, where = group[0].about, listed([option.square.gpu for option in group])
        if stood_in:
            yield from _untested_installation(cell, [option.square.gpu for option in group], known)
        elif not commands:
            yield Paragraph(
                [f"The builds tested on {where} are from no known index, so they cannot be installed by name."]
            )
        else:
            remarks = [f"# {where}"] * (len(by_commands) > 1)
            remarks += [
                f"# torch {public(cell.torch)} pins another Triton, so the last step overrides it"
            ] * cell.off_pin
            remarks += [f"# tested with torch {cell.torch}, not with this build of it"] * cell.torch_stand_in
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
        unproven = _grouped(((option, option.doubt) for option in each.having(Standing.UNPROVEN)), findings)
        rows[use or "none", _names(each.having(Standing.FAILS), findings) or "-", unproven or "-"].append(each.gpu)
    return ([", ".join(names), *row] for row, names in rows.items())


def _qualified(option: Option) -> str:
    remarks = ["not clean"] * bool(option.standing) + ["torch stood in"] * option.about.torch_stand_in
    return ", ".join([evidence(option), *remarks])


def _grouped(remarks: Iterable[tuple[Option, str]], findings: Findings) -> str:
    by_remark = defaultdict(list)
    for option, remark in remarks:
        by_remark[remark].append(option)
    return "; ".join(f"{_names(options, findings)} ({remark})" for remark, options in by_remark.items())


def _names(options: Iterable[Option], findings: Findings) -> str:
    return ", ".join(findings.matrix.name(option.square.toolchain) for option in options)


def _caveats(advice: Advice, findings: Findings) -> Iterator[Line]:
    matrix = findings.matrix
    options = [option for each in advice.gpus for option in each.options]
    tried = {option.square.toolchain for option in options if option.square.verdicts}
    by_torch = defaultdict(list)
    for toolchain in (toolchain for toolchain in matrix.toolchains if toolchain in tried):
        by_torch[toolchain.torch].append(toolchain.triton_name(matrix.toolchains))
    pairs = "; ".join(f"{listed(tritons)} with torch {torch}" for torch, tritons in by_torch.items())
    yield [f"Tested: Triton {pairs}. Nothing is known of any other." if pairs else "Nothing was tested."]
    if any(option.square.if_passing == "compiles" for option in options):
        yield ['"compiles" means that every kernel compiles and fits that GPU, not that its values are right.']
    if unchecked := [option for option in options if option.unchecked and option.standing < Standing.FAILS]:
        where = cause_text.places((option.square.cells[0] for option in unchecked), matrix)
        yield [f"Triton {where} was not run on hardware for a test that another version fails there."]
    for declared, versions in allowed_failures(advice).items():
        yield ["This project declares ", Code(declared), f", which allows the failing {listed(versions)}."]
    if wrong := [cell for cell in matrix.cells if cell.about.evidence == "interpreted" and cell.failures]:
        yield [f"Tests also fail with Triton {cause_text.places(wrong, matrix)}, which this advice does not weigh."]
    if matrix.unreadable:
        yield ["Some result files could not be read, so a failure may be missing."]


def _entries(advice: Advice, findings: Findings) -> Iterator[Block]:
    telling = [failure for each in advice.gpus for option in each.options for failure in option.failures]
    causes = findings.causes.group(telling)
    for cause in causes[:_MOST_ENTRIES]:
        yield Heading([Code(clipped(cause.headline, 200))], 2)
        yield from _what_to_do(cause, advice, findings)
        yield Bullets([*_facts(cause), *cause_text.upstream(cause)])
    if len(causes) > _MOST_ENTRIES:
        yield Heading(["Other failures"], 2)
        yield Bullets([_brief(cause) for cause in causes[_MOST_ENTRIES:]])
    shared = findings.causes.group(failure for each in advice.gpus for failure in each.shared)
    if shared:
        yield Heading(["What fails with every version tested?"])
        yield Paragraph(["Changing Triton does not help with these, so they play no part in the choice above."])
    for cause in shared[:_MOST_ENTRIES]:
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


def _sentence(gpu: GpuAdvice, failing: Sequence[Option], failures: Sequence[Failure], findings: Findings) -> str:
    culprit = blame(failures, gpu.options)
    names = [
        findings.matrix.name(option.square.toolchain)
        if culprit == "triton"
        else f"{option.about.triton} with torch {option.about.torch}"
        for option in failing
    ]
    seen = "on hardware" if any(failure.cell.about.evidence == "hardware" for failure in failures) else "without a GPU"
    sentence = f"avoid Triton {listed(names)} (seen {seen}).{_BLAME[culprit]}"
    if gpu.best and gpu.best.standing < Standing.FAILS:
        return f"{sentence} Use {pair_name(gpu.best.about)} ({_qualified(gpu.best)})."
    return sentence


def _facts(cause: Cause) -> Iterator[Line]:
    if cause.conditions:
        yield [cause_text.separating(cause)]
    if names := list(dict.fromkeys(fault.name for fault in cause.kernels)):
        yield [
            "in the kernel" + "s" * (len(names) > 1) + " ",
            *joined([Code(name) for name in names[:8]]),
            *[f" and {len(names) - 8} more"] * (len(names) > 8),
        ]
    yield [f"fails ({cause.kind}) in ", *cause_text.some(cause.tests)]


def _brief(cause: Cause) -> Line:
    return [Code(clipped(cause.headline, 200)), f" ({counted(len(cause.tests), 'test')})"]


def _gpu_names(cells: Iterable[Cell]) -> str:
    """Such as "Hopper (h100, h800) and Ada (rtx4090)"."""
    by_family: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for cell in cells:
        by_family[gpus.family(cell.arch)][cell.gpu] = None
    return listed([f"{family} ({', '.join(ids)})" if family else ", ".join(ids) for family, ids in by_family.items()])
