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
    ['rtx4090', 'h100', 'a100']
    >>> find("rtx490")
    Traceback (most recent call last):
    triton_matrix.config.errors.UsageError: unknown GPU 'rtx490'; did you mean 'rtx4090'?
    """
    known = _catalogue_with(extra)
    arch = architecture(text)
    gpu = named(text, extra) or next((gpu for gpu in known if gpu.arch == arch), None)
    if gpu is None:
        raise suggest.unknown("GPU", text, [*(gpu.id for gpu in known), *(gpu.arch for gpu in known)])
    return gpu


def named(text: str, extra: Sequence[Gpu] = ()) -> Gpu | None:
    """The GPU whose id, product name or alias is `text`."""
    known = _catalogue_with(extra)
    entries = _data()["gpus"]
    spellings = [(gpu.id, gpu) for gpu in known] + [(gpu.name, gpu) for gpu in known]
    spellings += [(alias, gpu) for gpu in known for alias in entries.get(gpu.id, {}).get("aliases", ())]
    by_key = {_key(spelling): gpu for spelling, gpu in reversed(spellings) if _key(spelling)}
    # A PCIe card has an entry of its own only where it differs.
    return by_key.get(_key(text)) or by_key.get(_key(text).replace("pcie", ""))


def architecture(text: str) -> str | None:
    """The architecture that `text` names, if it names one rather than a product.

    >>> [architecture(text) for text in ("SM90a", "8.9", "gfx90a:sramecc+:xnack-", "Hopper", "h100")]
    ['sm_90', 'sm_89', 'gfx90a', 'sm_90', None]
    """
    key = _key(text.partition(":")[0])
    if capability := re.fullmatch(r"(?:sm|cc|compute)?(\d{2,3})[af]?", key):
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


@cache
def _key(text: str) -> str:
    return re.sub(r"^(rtx|rx)", "", id_for(text))


def _catalogue_with(extra: Sequence[Gpu]) -> list[Gpu]:
    return list({gpu.id: gpu for gpu in (*catalogue(), *extra)}.values())
