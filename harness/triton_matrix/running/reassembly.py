"""Follows each compile with a second run of `ptxas`, where a runner's orders ask for one.

The first is the target's own, and decides whether the kernel compiles. It is the same job as on a virtual GPU, so they
share it through the cache. The second is cached by the first one's key and by how it is done.
"""

from dataclasses import replace

from triton_matrix.running.compile_queue import Asker, CompileQueue
from triton_matrix_probe.contract.digests import digest, stamp
from triton_matrix_probe.contract.messages import Built, Compile, Compiled, Orders, Reassembly
from triton_matrix_probe.contract.records import Gpu


def for_card(card: Gpu) -> Reassembly:
    return Reassembly(int(card.arch.removeprefix("sm_")))


async def answer(
    queue: CompileQueue, asker: Asker, request: Compile, orders: Orders, ptxas_versions: set[str]
) -> Compiled:
    """It adds to `ptxas_versions` that of the second."""
    compiled, how = await queue.answer(request, asker), orders.reassembly
    if how is None or not isinstance(compiled.outcome, Built) or request.job.target[0] != "cuda":
        return compiled
    if compiled.outcome.metadata["shared"] > orders.target.shared_bytes:  # so it is never loaded
        return compiled
    job = replace(request.job, sources=[compiled.binary_path], reassembly=how)
    key = digest(request.key, how, stamp(how.ptxas))
    reassembled = await queue.answer(replace(request, key=key, job=job), asker)
    if isinstance(reassembled.outcome, Built):
        ptxas_versions.add(reassembled.outcome.metadata["ptxas"])
    return replace(compiled, reassembled=reassembled)
