"""A compile that stops at PTX and the whole one have different keys. Either spares the other its work."""

from dataclasses import replace

from triton_matrix.running.compile_cache import CompileCache
from triton_matrix_probe.contract.messages import Built, Compile


def from_the_whole(request: Compile, cache: CompileCache) -> Built | None:
    """The outcome of one that stops at PTX. It says no more than that would, so no result depends on the cache."""
    whole = _the_other(request, cache) if request.job.stops_at_ptx else None
    return whole and replace(whole, registers=None, spills=None, seconds=whole.seconds_to_ptx)


def what_is_left(request: Compile, cache: CompileCache) -> Compile:
    """Of a whole compile, only `ptxas` is, if its PTX is at hand."""
    ptx = None if request.job.stops_at_ptx else _the_other(request, cache)
    if ptx is None:
        return request
    return replace(request, job=replace(request.job, sources=[str(cache.path(ptx.binary))], goes_on_from=ptx))


def _the_other(request: Compile, cache: CompileCache) -> Built | None:
    if request.job.spot_check or request.job.reassembly:
        return None
    outcome = cache.get(request.other_key)
    return outcome if isinstance(outcome, Built) else None
