"""AMD GPUs, from the kernel driver's topology, or from rocminfo where there is none (WSL)."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from triton_matrix.plan.cells import Device
from triton_matrix.plan.detection.common import apply_mask, identify, output
from triton_matrix_probe.contract.records import Gpu

_RUNTIME_MASK = "ROCR_VISIBLE_DEVICES"
_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def devices(variables: Mapping[str, str], root: Path = Path("/")) -> list[Device]:
    cards = _from_topology(root, variables) or _from_rocminfo(variables)
    left = apply_mask(variables.get(_RUNTIME_MASK), [uuid for uuid, _ in cards])
    # HIP numbers the GPUs that the runtime's mask leaves.
    hip_mask = variables.get("HIP_VISIBLE_DEVICES", variables.get("CUDA_VISIBLE_DEVICES"))
    visible = [left[position] for position in apply_mask(hip_mask, [cards[index][0] for index in left])]
    driver = _read(root / "sys/module/amdgpu/version") or os.uname().release
    first = {"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "0"}
    return [
        Device(gpu=cards[index][1], driver=driver, visibility={_RUNTIME_MASK: cards[index][0] or str(index), **first})
        for index in visible
    ]


def _from_topology(root: Path, variables: Mapping[str, str]) -> list[tuple[str, Gpu]]:
    """(UUID, GPU) in the runtime's order. Consumer cards may have no UUID."""
    cards = []
    for node in sorted(root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*"), key=lambda node: int(node.name)):
        facts = _numbers(node / "properties")
        version, render = facts.get("gfx_target_version"), f"renderD{facts.get('drm_render_minor')}"
        # A container sees every node of its host, but can open only the cards that it was given.
        if not version or not all(os.access(root / "dev" / name, os.W_OK) for name in ("kfd", f"dri/{render}")):
            continue
        arch = _architecture(version, variables.get(f"{_OVERRIDE}_{node.name}", variables.get(_OVERRIDE, "")))
        gpu = identify(
            _read(root / "sys/class/drm" / render / "device/product_name"),
            arch,
            pci_id=facts.get("device_id", 0),
            processors=_as_torch_counts(facts["simd_count"] // facts["simd_per_cu"], arch),
            memory_bytes=_numbers(node / "mem_banks/0/properties").get("size_in_bytes", 0),
            shared_bytes=facts["lds_size_in_kb"] * 1024,
        )
        cards.append((f"GPU-{facts['unique_id']:016x}" if facts.get("unique_id") else "", gpu))
    return cards


def _architecture(version: int, override: str) -> str:
    """What the runtime takes a card for, and so what Triton compiles for.

    >>> _architecture(90010, ""), _architecture(100301, "10.3.0")
    ('gfx90a', 'gfx1030')
    """
    if re.fullmatch(r"\d+\.\d+\.\d+", override):
        major, minor, stepping = map(int, override.split("."))
    else:
        major, minor, stepping = version // 10000, version // 100 % 100, version % 100
    return f"gfx{major}{minor:x}{stepping:x}"


def _from_rocminfo(variables: Mapping[str, str]) -> list[tuple[str, Gpu]]:
    """It asks the runtime, so any override of the architecture is applied already."""
    unmasked = {name: value for name, value in variables.items() if name != _RUNTIME_MASK}
    cards = []
    for agent in re.split(r"(?m)^\s*Agent \d+", output(["rocminfo"], unmasked))[1:]:
        # Reversed, so that an agent's own Name outranks those of its instruction sets.
        facts = dict(reversed(re.findall(r"(?m)^ *([A-Z][\w ]*): *(.*?) *$", agent)))
        if (arch := facts.get("Name", "")).startswith("gfx"):
            processors = _as_torch_counts(int(facts.get("Compute Unit", 0)), arch)
            uuid = facts.get("Uuid", "")
            pci_id = int(facts.get("Chip ID", "0").partition("(")[0])  # "29772(0x744c)"
            name = facts.get("Marketing Name", "")
            gpu = identify(name, arch, pci_id=pci_id, processors=processors, shared_bytes=65536)
            cards.append((uuid if uuid != "GPU-XX" else "", gpu))
    return cards


def _as_torch_counts(compute_units: int, arch: str) -> int:
    """On RDNA cards, torch counts pairs of compute units."""
    return compute_units if arch.startswith("gfx9") else compute_units // 2


def _numbers(file: Path) -> dict[str, int]:
    return {name: int(number) for name, number in re.findall(r"(?m)^(\w+) (\d+)$", _read(file))}


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return ""
