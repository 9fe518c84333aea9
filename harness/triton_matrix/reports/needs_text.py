"""Words which Tritons each kernel or module needs, and on which the rest passes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from triton_matrix.analysis import needs
from triton_matrix.analysis.advice import Advice, GpuAdvice
from triton_matrix.analysis.needs import Need, Part
from triton_matrix.analysis.ratings import Option
from triton_matrix.config.releases import Releases
from triton_matrix.config.versions import public, version_order
from triton_matrix.reports import names, tier_text
from triton_matrix.reports.document import Line
from triton_matrix.reports.english import listed
from triton_matrix.results.merging import Matrix
from triton_matrix.results.toolchains import Toolchain
from triton_matrix_probe.contract.records import WHOLE_SUITE


def lines(advice: Advice, matrix: Matrix, known: Releases) -> Iterator[Line]:
    """Nothing if nothing fails."""
    found = needs.of(advice.covered)
    for need in found:
        yield [*subject(need.parts), _where(need.gpus, advice), _verdict(need, matrix, known)]
    if any(need.parts[0].kind != "everything" for need in found):
        yield from _the_rest(advice, matrix)


def subject(parts: Sequence[Part]) -> list[str]:
    """Of parts that are all of one kind."""
    files = sorted({part.file for part in parts})
    if parts[0].kind == "kernel":
        return [*names.of_kernels(part.name for part in parts), " (in ", *names.of_modules(files), ")"]
    if parts[0].kind == "module":
        return names.of_modules(files)
    if parts[0].kind == "everything" or WHOLE_SUITE in files:
        return ["Everything"]
    return ["The code tested by ", *names.code_list(files, 2)]


def _where(gpus: Sequence[GpuAdvice], advice: Advice) -> str:
    if len(gpus) == len(advice.gpus) > 1:
        return ""
    return f" on {names.of_gpus(gpu.options[0].about for gpu in gpus)}"


def _verdict(need: Need, matrix: Matrix, known: Releases) -> str:
    def name(toolchain: Toolchain) -> str:
        if versions.torch_matters:
            return f"{toolchain.triton_name(matrix.toolchains)} (torch {public(toolchain.torch)})"
        return matrix.name(toolchain) if versions.shape == "not these" else toolchain.triton

    versions = need.versions
    several = need.parts[0].kind != "tests" and len({part.name or part.file for part in need.parts}) > 1
    ending = "" if several else "s"
    inputs = " for some inputs" if need.for_some_inputs else ""
    if versions.shape == "none":
        return f" fail{ending}{inputs} with every Triton that was tested."
    if versions.shape == "not these":
        return f" fail{ending}{inputs} with Triton {listed(list(map(name, versions.toolchains)))}."
    bound, failing = versions.toolchains
    sentence = f" need{ending} Triton {name(bound)} {versions.shape}{inputs}."
    if _has_gap(bound.triton, failing.triton, known):
        return f"{sentence} The releases between that and {failing.triton}, which fails, were not tested."
    return sentence


def _has_gap(one: str, other: str, known: Releases) -> bool:
    """Whether a whole minor version lies between the two."""
    low, high = sorted(version_order(version)[0].release[:2] for version in (one, other))
    return any(low < version.release[:2] < high for version in known.triton)


def _the_rest(advice: Advice, matrix: Matrix) -> Iterator[Line]:
    """It names only the pairs that got through all the other tests."""
    by_claim = defaultdict(list)
    for gpu in advice.covered:
        if through := [option for option in gpu.options if _got_through(option)]:
            weakest = min((option.entry.tier for option in through), key=lambda tier: tier.strength)
            claim = tier_text.claim(weakest, (cell for option in through for cell in option.entry.cells))
            by_claim[claim, _span([option.entry.toolchain for option in through], matrix)].append(gpu)
    for (word, span), gpus in by_claim.items():
        yield [f"In the rest of the tests, everything {word}{_where(gpus, advice)} with {span}."]


def _got_through(option: Option) -> bool:
    return bool(option.passes) and (option.doubt is None or option.doubt.reason == "misses failing tests")


def _span(toolchains: Sequence[Toolchain], matrix: Matrix) -> str:
    if len(toolchains) > 2 and matrix.toolchains[-len(toolchains) :] == toolchains:
        return f"Triton {matrix.name(toolchains[0])} or later"
    return f"Triton {listed([matrix.name(toolchain) for toolchain in toolchains])}"
