"""Advice for programs: a constraints file, and JSON."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from triton_matrix.analysis import install_commands
from triton_matrix.analysis.advice import Advice, GpuAdvice, Pin
from triton_matrix.analysis.findings import Findings
from triton_matrix.analysis.ratings import Option, Standing, blame
from triton_matrix.config.releases import Releases
from triton_matrix.config.versions import public
from triton_matrix.reports import advice_text, coverage_text, entry_text, exports, install_text, pair_text
from triton_matrix.reports.document import one_line
from triton_matrix.reports.english import clipped, listed

FIRST_LINE = "Written by `triton-matrix advise --format constraints`."

# A file of comments alone would admit every version, those that fail included.
_ADMITS_NOTHING = "triton<0"


def refusal(advice: Advice, least_bad: bool) -> str:
    """Why the constraints can admit no version, or ""."""
    pin, names = advice.pin, listed([each.gpu for each in advice.covered or advice.gpus])
    if pin and (pin.standing.usable or least_bad):
        obtainable = all(install_commands.is_obtainable(option.about) for option in pin.options)
        return "" if obtainable else f"the build to use on {names} is from no known index"
    parts = [f"no version can be recommended for {names}"]
    if len(advice.covered) > 1:
        parts.append("--gpu pins for some GPUs only")
    if pin:
        parts.append(f"--least-bad pins Triton {pin.options[0].about.triton} all the same")
    return "; ".join(parts)


def constraints(advice: Advice, findings: Findings, known: Releases, least_bad: bool = False) -> str:
    """One exact pair, since a range would admit releases that were never tested."""
    why_not = refusal(advice, least_bad)
    if why_not or not advice.pin:
        comments, lines = [f"This admits nothing: {why_not}."], [_ADMITS_NOTHING]
    else:
        comments, lines = (
            list(_remarks(advice.pin, advice, known)),
            list(dict.fromkeys(_requirements(advice.pin, advice))),
        )
    comments = [FIRST_LINE, *comments, *(_comparison(each, findings) for each in advice.gpus)]
    lines = [*(f"# {text}" for text in comments), *lines]
    # pip joins a line that ends in a backslash to the next.
    return "".join(one_line(line).rstrip("\\") + "\n" for line in lines)


def fields(advice: Advice, findings: Findings, known: Releases) -> dict[str, Any]:
    usable = advice.pin if advice.pin and advice.pin.standing.usable else None
    failures = [failure for each in advice.gpus for option in each.options for failure in option.failures]
    failures += [failure for each in advice.gpus for failure in each.shared]
    return {
        "pin": _pin_fields(usable) if usable else None,
        "gpus": {each.gpu: _gpu_fields(each, findings, known) for each in advice.gpus},
        "coverage": coverage_text.fields(findings.coverage),
        "declared_allows_failing": advice_text.allowed_failures(advice),
        "causes": list(map(exports.cause_fields, findings.causes.group(failures))),
    }


def _requirements(pin: Pin, advice: Advice) -> Iterator[str]:
    cells = [option.about for option in pin.options]
    real = [cell for cell in cells if not install_commands.needs_vendor_torch(cell)]
    # One file for several vendors can name neither an index nor a build; each user's own index then decides.
    one_build = len({(install_commands.torch_requirement(cell), *install_commands.indexes(cell)) for cell in real}) == 1
    if one_build:
        yield from (f"--extra-index-url {index}" for index in install_commands.indexes(real[0]))
    yield from map(install_commands.triton_requirement, cells)
    if any(cell.off_pin for cell in real):
        # Left free, torch falls back to the release that pins this Triton, which must not be one that failed.
        failing = [option.about for each in advice.gpus for option in each.having(Standing.FAILS)]
        torches = {public(cell.torch) for cell in failing if cell.triton == real[0].triton} - {public(real[0].torch)}
        yield from (f"torch!={torch}" for torch in sorted(torches))
    elif real:
        yield install_commands.torch_requirement(real[0]) if one_build else f"torch=={public(real[0].torch)}"


def _remarks(pin: Pin, advice: Advice, known: Releases) -> Iterator[str]:
    if others := [each.gpu for each in advice.gpus if each.gpu not in pin.gpus]:
        yield f"This is for {listed(pin.gpus)}. It is not a tested pin on {listed(others)}."
    for option in pin.options:
        if option.broken:
            broken = listed(sorted(option.broken), most=3)
            yield clipped(f"NOT CLEAN on {option.entry.gpu}. Broken: {broken}", 400)
        elif option.standing != Standing.CLEAN:
            doubt = pair_text.doubt(option.doubt) or "it did not run a test that the other versions fail"
            yield f"NOT CLEAN on {option.entry.gpu}: {doubt}."
        if sampled := entry_text.sampled(option.entry):
            yield f"NOT CHECKED IN FULL on {option.entry.gpu}: {'; '.join(sampled)}."
        if option.about.torch_stand_in:
            yield (
                f"On {option.entry.gpu}, torch {option.about.torch} stood in for the vendor's build,"
                " so this is not a tested pin there."
            )
    off_pin = defaultdict(list)
    for option in (option for option in pin.options if option.about.off_pin):
        off_pin[tuple(install_commands.commands(option.about, known))].append(option)
    for commands, options in off_pin.items():
        if commands:
            yield f"Tested with torch {options[0].about.torch}, which pins another Triton, so torch is left free here."
            yield "".join(install_text.torch_compile(options))
            yield "For the tested pair, run these without this file. With uv, put `uv` before each."
            yield from (f"  {command}" for command in commands)


def _comparison(gpu: GpuAdvice, findings: Findings) -> str:
    parts = [f"{findings.matrix.name(option.entry.toolchain)} {_standing(option)}" for option in gpu.options]
    return f"{gpu.gpu}: {'; '.join(parts)}"


def _standing(option: Option) -> str:
    match option.standing:
        case Standing.CLEAN:
            return pair_text.what_passed(option)
        case Standing.SHARED_FAILURES:
            return "not clean"
        case Standing.FAILS:
            return "fails"
        case Standing.UNPROVEN:
            return pair_text.doubt(option.doubt)
        case Standing.CANNOT_RUN:
            return "cannot run"


def _pin_fields(pin: Pin) -> dict[str, Any]:
    cell = min((option.about for option in pin.options), key=install_commands.needs_vendor_torch)
    return {
        "triton": cell.triton,
        "torch": None if install_commands.needs_vendor_torch(cell) else public(cell.torch),
        "clean": pin.standing == Standing.CLEAN,
        "gpus": pin.gpus,
        "sampled_on": [option.entry.gpu for option in pin.options if option.entry.samples],
        "torch_stood_in_on": [option.entry.gpu for option in pin.options if option.about.torch_stand_in],
    }


def _gpu_fields(gpu: GpuAdvice, findings: Findings, known: Releases) -> dict[str, Any]:
    def described(option: Option) -> dict[str, Any]:
        about = option.about
        keys = ("triton", "triton_build", "torch", "off_pin", "torch_compile", "torch_stand_in")
        facts = {key: getattr(about, key) for key in keys}
        facts["sampled"] = exports.sample_fields(option.entry.cells)
        causes = [
            {"cause": cause.id, "tests": len(cause.tests), "blame": blame(cause.failures, gpu.options)}
            for cause in findings.causes.group(option.failures)
        ]
        if causes:
            facts["causes"] = causes
        elif option.standing == Standing.CANNOT_RUN:
            facts["why"] = option.obstacle
        elif option.doubt:
            facts["why"] = pair_text.doubt(option.doubt)
        return facts

    def recommended(option: Option) -> dict[str, Any]:
        how = {"evidence": pair_text.what_passed(option), "install": install_commands.commands(option.about, known)}
        return described(option) | {"clean": option.standing == Standing.CLEAN} | how

    clean = gpu.having(Standing.CLEAN)
    return {
        "best": recommended(gpu.best) if gpu.best and clean else None,
        "use": list(map(recommended, clean)),
        "least_bad": recommended(gpu.best) if gpu.best and not clean else None,
        "only_shared_failures": list(map(recommended, gpu.having(Standing.SHARED_FAILURES))),
        "avoid": list(map(described, gpu.having(Standing.FAILS))),
        "unproven": list(map(described, gpu.having(Standing.UNPROVEN))),
        "cannot_run": list(map(described, gpu.having(Standing.CANNOT_RUN))),
        "failing_on_every_version": sorted({failure.result.test for failure in gpu.shared}),
    }
