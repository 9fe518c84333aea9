"""Intel GPUs, from xpu-smi."""

import json
from collections.abc import Mapping
from typing import Any

from triton_matrix.config import gpus
from triton_matrix.plan.cells import Device
from triton_matrix.plan.detection.common import identify, output
from triton_matrix_probe.contract.records import Gpu

_MASK = "ZE_AFFINITY_MASK"
_ARCH_BY_PCI_FAMILY = {0x56: "dg2", 0xE2: "bmg", 0x0B: "pvc"}


def devices(variables: Mapping[str, str]) -> list[Device]:
    unmasked = {name: value for name, value in variables.items() if name != _MASK}
    try:
        listed = json.loads(output(["xpu-smi", "discovery", "-j"], unmasked))["device_list"]
    except (KeyError, TypeError, ValueError):
        return []
    cards = {str(card["device_id"]): card for card in listed or ()}  # null where there is no device
    # An entry such as "0.1" is one tile of a card. To Level Zero an empty mask hides nothing.
    entries = variables[_MASK].replace(" ", "").split(",") if variables.get(_MASK) else list(cards)
    return [
        Device(gpu=_gpu(card), driver=card.get("driver_version", ""), visibility={_MASK: entry})
        for entry in dict.fromkeys(entries)
        if (card := cards.get(entry.partition(".")[0]))
    ]


def _gpu(card: Mapping[str, Any]) -> Gpu:
    name, pci_id = card.get("device_name") or "", int(card.get("pci_device_id") or "0", 16)
    known = gpus.named(name)
    return identify(name, known.arch if known else _ARCH_BY_PCI_FAMILY.get(pci_id >> 8, "xpu"), pci_id=pci_id)
