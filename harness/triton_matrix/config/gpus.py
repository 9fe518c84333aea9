"""The GPU catalogue, and the many ways in which people spell its entries."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

from triton_matrix.config import suggest
from triton_matrix.config.errors import UsageError
from triton_matrix_probe.contract.records import Gpu

Vendor = Literal["nvidia", "amd", "intel"]

# Words of a product name that do not say which GPU it is: brands, packaging and memory.
_FILLER = re.compile(
    r"\((r|tm)\)|\b(nvidia|geforce|tesla|amd|instinct|radeon|intel|arc|data center|gpu|graphics"
    r"|oam|sxm\d?|hbm\w*|\d+ ?gb?)\b"
)
_STATED_MEMORY = re.compile(r"(?<![a-z0-9])(\d+) ?gb?(?![a-z0-9])")
# A card reports somewhat less than it is sold with: an L4 of 24 GB has 22 GiB.
_MEMORY_TOLERANCE = 0.1


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parent / "data" / "gpus.toml").read_text(encoding="utf-8"))


@cache
def catalogue() -> tuple[Gpu, ...]:
    return tuple(describe(gpu_id, facts) for gpu_id, facts in _data()["gpus"].items())


def describe(gpu_id: str, facts: Mapping[str, Any]) -> Gpu:
    """A GPU from a catalogue entry. What the entry leaves out follows from its architecture."""
    arch: str = facts["arch"]
    shared_bytes = facts.get("shared-bytes") or shared_bytes_of(arch)
    if not shared_bytes:
        raise UsageError(f"{arch} is not in the catalogue, so its shared-bytes must be given")
    return Gpu(
        id=gpu_id,
        name=facts["name"],
        vendor=vendor_of(arch),
        arch=arch,
        shared_bytes=shared_bytes,
        processors=facts["processors"],
        memory_bytes=int(facts["memory-gib"] * 2**30),
        warp_size=64 if arch.startswith("gfx9") else 32,
    )


def shared_bytes_of(arch: str) -> int | None:
    limit: int | None = _data()["architectures"].get(arch, {}).get("shared-bytes")
    return limit


def family(arch: str) -> str:
    """Such as "Hopper"; "" if the catalogue lacks the architecture."""
    return str(_data()["architectures"].get(arch, {}).get("family", ""))


def vendor_of(arch: str) -> Vendor:
    if arch.startswith("sm_"):
        return "nvidia"
    return "amd" if arch.startswith("gfx") else "intel"


def vendor_of_torch(version: str) -> Vendor | None:
    """A build without a telling tag, such as one from source or from a vendor's container, is taken for NVIDIA's.

    >>> [vendor_of_torch(version) for version in ("2.10.0", "2.6.0+rocm6.2.4", "2.10.0+xpu", "2.10.0+cpu")]
    ['nvidia', 'amd', 'intel', None]
    """
    tag = version.partition("+")[2]
    if "rocm" in tag:
        return "amd"
    if "xpu" in tag:
        return "intel"
    return None if tag.startswith("cpu") else "nvidia"


def find(text: str, extra: Sequence[Gpu] = ()) -> Gpu:
    """The GPU that `text` names. The user's `extra` GPUs outrank the catalogue's.

    >>> [find(text).id for text in ("RTX 4090", "sm_90", "NVIDIA A100-PCIE-40GB")]
    ['rtx4090', 'h100', 'a100-40gb']
    >>> find("rtx490")
    Traceback (most recent call last):
    triton_matrix.config.errors.UsageError: unknown GPU 'rtx490'; did you mean 'rtx4090'?
    """
    known = _catalogue_with(extra)
    arch = architecture(text)
    gpu = named(text, extra) or next((gpu for gpu in known if gpu.arch == arch), None)
    if gpu is None:
        raise _unknown(text, known)
    return gpu


def named(text: str, extra: Sequence[Gpu] = ()) -> Gpu | None:
    """The GPU whose id, product name or alias is `text`, and which has the memory that `text` states, if any."""
    known = _catalogue_with(extra)
    if exact := next((gpu for gpu in known if gpu.id == text.lower()), None):
        return exact
    entries = _data()["gpus"]
    spellings = [(gpu.id, gpu) for gpu in known] + [(gpu.name, gpu) for gpu in known]
    spellings += [(alias, gpu) for gpu in known for alias in entries.get(gpu.id, {}).get("aliases", ())]
    if memory := _stated_memory(text):
        spellings = [
            (spelling, gpu)
            for spelling, gpu in spellings
            if _stated_memory(spelling) == memory or has_memory(gpu, memory)
        ]
    by_key = {_key(spelling): gpu for spelling, gpu in reversed(spellings) if _key(spelling)}
    # A PCIe card has an entry of its own only where it differs.
    return by_key.get(_key(text)) or by_key.get(_key(text).replace("pcie", ""))


def has_memory(gpu: Gpu, memory_bytes: int) -> bool:
    return abs(gpu.memory_bytes - memory_bytes) <= _MEMORY_TOLERANCE * memory_bytes


def pci_ids(gpu: Gpu) -> Sequence[int]:
    return list(_data()["pci-ids"].get(gpu.id, ()))


def architecture(text: str) -> str | None:
    """The architecture that `text` names, if it names one rather than a product.

    >>> [architecture(text) for text in ("SM90a", "8.9", "gfx90a:sramecc+:xnack-", "Hopper", "h100")]
    ['sm_90', 'sm_89', 'gfx90a', 'sm_90', None]
    """
    key = _key(text.partition(":")[0])
    if capability := re.fullmatch(r"(?:sm|cc|compute)?(1?\d\d)[af]?", key):
        return f"sm_{capability[1]}"
    if re.fullmatch(r"gfx[0-9a-f]{3,4}", key):
        return key
    for arch, facts in _data()["architectures"].items():
        if key in map(_key, [arch, facts["family"], *facts.get("aliases", ())]):
            return str(arch)
    return None


def id_for(name: str) -> str:
    """An id for a product that the catalogue lacks.

    >>> id_for("NVIDIA GeForce RTX 4070 Ti SUPER")
    'rtx4070tisuper'
    """
    return re.sub(r"[^a-z0-9]", "", _FILLER.sub("", name.lower().replace("_", " ")))


def _unknown(text: str, known: Sequence[Gpu]) -> UsageError:
    """Suggests no card of another architecture, whose results would say nothing about the one that was meant."""
    if architecture(text):
        return suggest.unknown("GPU", text, [gpu.arch for gpu in known])
    word = id_for(text)
    other_size = named(word, known)
    arch = other_size.arch if other_size else _architecture_of_series(word)
    if arch is None:
        families = [family(gpu.arch).lower() for gpu in known]
        candidates = [name for name in (*(gpu.id for gpu in known), *families) if _is_slip(word, name)]
    else:
        candidates = [gpu.id for gpu in known if gpu.arch == arch]
    if candidates:
        return UsageError(f"unknown GPU {text!r}; did you mean {suggest.nearest(word, candidates)!r}?")
    return UsageError(
        f"unknown GPU {text!r}; name its architecture, such as sm_90 or gfx942, or add it to the `gpus` setting"
    )


def _architecture_of_series(word: str) -> str | None:
    return next((str(arch) for start, arch in _data()["series"].items() if re.match(start, word)), None)


def _is_slip(word: str, name: str) -> bool:
    """A model number of the same length with other digits is another product, however like it looks."""
    typed, meant = re.sub(r"\D", "", word), re.sub(r"\D", "", name)
    is_other_product = len(typed) == len(meant) and typed != meant
    return bool(name) and suggest.resembles(word, name) and not is_other_product


def _stated_memory(text: str) -> int:
    found = _STATED_MEMORY.search(text.lower())
    return int(found[1]) * 2**30 if found else 0


@cache
def _key(text: str) -> str:
    return re.sub(r"^(rtx|rx)", "", id_for(text))


def _catalogue_with(extra: Sequence[Gpu]) -> list[Gpu]:
    return list({gpu.id: gpu for gpu in (*catalogue(), *extra)}.values())
