"""What detecting the GPUs of any vendor needs."""

import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace

from triton_matrix.config import gpus
from triton_matrix_probe.contract.records import Gpu

# A tool that waits on a wedged driver never returns.
_TOOL_TIMEOUT = 30


def output(command: Sequence[str], variables: Mapping[str, str]) -> str:
    """What a vendor's tool prints, or "" if it is absent or fails."""
    try:
        return subprocess.run(
            command, env=variables, capture_output=True, text=True, errors="replace", timeout=_TOOL_TIMEOUT, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def apply_mask(mask: str | None, uuids: Sequence[str]) -> list[int]:
    """The positions that a mask of indexes and UUID prefixes leaves. Drivers stop at the first entry that is invalid.

    >>> apply_mask("GPU-c,0,-1,1", ["GPU-aa", "GPU-bb", "GPU-cc"])
    [2, 0]
    """
    if mask is None:
        return list(range(len(uuids)))
    visible: list[int] = []
    for entry in (entry.strip().lower() for entry in mask.split(",")):
        matches = [
            position
            for position, uuid in enumerate(uuids)
            if entry == str(position) or (entry.startswith("gpu-") and uuid.lower().startswith(entry))
        ]
        if len(matches) != 1 or matches[0] in visible:
            break
        visible += matches
    return visible


def identify(
    name: str, arch: str, *, pci_id: int = 0, processors: int = 0, memory_bytes: int = 0, shared_bytes: int = 0
) -> Gpu:
    """A real GPU's facts. Those that were not measured come from the most similar catalogue entry.

    They steer only the compiling that is done ahead of a hardware run, never its verdicts.
    """
    same_arch = [gpu for gpu in gpus.catalogue() if gpu.arch == arch]
    named = gpus.named(name)
    by_pci_id = [gpu for gpu in same_arch if pci_id in gpus.pci_ids(gpu)]
    by_name = [gpu for gpu in same_arch if named and gpu.name == named.name]
    by_size = [gpu for gpu in same_arch if gpu.processors == processors]
    if memory_bytes and gpus.id_for(name):  # a name of its own may be that of a sibling with other memory
        by_size = [gpu for gpu in by_size if gpus.has_memory(gpu, memory_bytes)]
    # Two cards may share an id and a name, as the MI250 and the MI250X do.
    entry = min(
        by_pci_id or by_name or by_size,
        key=lambda gpu: (gpu.processors != processors, abs(gpu.memory_bytes - memory_bytes)),
        default=None,
    )
    if entry is None:
        facts = {"name": name or arch, "arch": arch, "processors": 64, "memory-gib": 16}
        facts["shared-bytes"] = shared_bytes or gpus.shared_bytes_of(arch) or 49152
        like = same_arch[0] if same_arch else gpus.describe(arch, facts)
        entry = replace(like, id=gpus.id_for(name) or arch)
    return replace(
        entry,
        name=name or entry.name,
        processors=processors or entry.processors,
        memory_bytes=memory_bytes or entry.memory_bytes,
    )
