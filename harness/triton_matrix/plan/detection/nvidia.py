"""NVIDIA GPUs, from nvidia-smi."""

import csv
import re
import sys
from collections.abc import Mapping

from triton_matrix.config import gpus
from triton_matrix.plan.cells import Device
from triton_matrix.plan.detection.common import apply_mask, identify, output

_MASK = "CUDA_VISIBLE_DEVICES"
_FIELDS = ["name", "uuid", "driver_version", "memory.total"]

# Run in a process of its own, since one that has started CUDA cannot safely fork.
_PRINT_VISIBLE_UUIDS = """
import ctypes, itertools, uuid
cuda, found = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(16)
assert cuda.cuInit(0) == 0
for _ in itertools.takewhile(lambda index: cuda.cuDeviceGetUuid(found, index) == 0, itertools.count()):
    print(f"GPU-{uuid.UUID(bytes=found.raw)}")
"""


def devices(variables: Mapping[str, str]) -> list[Device]:
    mask = variables.get(_MASK)
    if mask == "":
        return []
    # Drivers before 510 reject `compute_cap`.
    cards = _query([*_FIELDS, "compute_cap"], variables) or _query(_FIELDS, variables)
    if mask and mask.startswith("MIG-"):
        chosen = _mig_slices(mask, cards, variables)
    else:
        if mask and _numbering_is_unclear(cards, variables):
            mask = ",".join(output([sys.executable, "-c", _PRINT_VISIBLE_UUIDS], variables).split()) or mask
        chosen = [cards[position] for position in apply_mask(mask, [card["uuid"] for card in cards])]
    return [device for card in chosen if (device := _device(card, variables))]


def _query(fields: list[str], variables: Mapping[str, str]) -> list[dict[str, str]]:
    listing = output(["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader"], variables)
    rows = csv.reader(listing.splitlines(), skipinitialspace=True)
    return [dict(zip(fields, row, strict=True)) for row in rows if len(row) == len(fields)]


def _numbering_is_unclear(cards: list[dict[str, str]], variables: Mapping[str, str]) -> bool:
    """CUDA numbers unlike cards fastest first, and nvidia-smi by their place on the bus."""
    return len({card["name"] for card in cards}) > 1 and variables.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"


def _mig_slices(mask: str, cards: list[dict[str, str]], variables: Mapping[str, str]) -> list[dict[str, str]]:
    """Each slice that the mask names, described as its card."""
    by_uuid = {card["uuid"]: card for card in cards}
    slices, card = [], None
    for uuid in re.findall(r"UUID: ([\w/-]+)", output(["nvidia-smi", "-L"], variables)):
        if uuid.startswith("GPU-"):
            card = by_uuid.get(uuid)
        elif card and uuid in mask.split(","):
            slices.append({**card, "uuid": uuid})
    return slices


def _device(card: Mapping[str, str], variables: Mapping[str, str]) -> Device | None:
    arch, known = gpus.architecture(card.get("compute_cap", "")), gpus.named(card["name"])
    if not arch and known:
        arch = known.arch
    if not arch:
        return None
    mebibytes = re.match(r"\d+", card["memory.total"])  # "[N/A]" where memory is shared with the CPU
    pci_id = 0 if known else _pci_id(card["uuid"], variables)
    gpu = identify(card["name"], arch, pci_id=pci_id, memory_bytes=int(mebibytes[0]) * 2**20 if mebibytes else 0)
    return Device(gpu=gpu, driver=card["driver_version"], visibility={_MASK: card["uuid"]})


def _pci_id(uuid: str, variables: Mapping[str, str]) -> int:
    listed = {card["uuid"]: card["pci.device_id"] for card in _query(["uuid", "pci.device_id"], variables)}
    found = re.fullmatch(r"0x([0-9A-F]{4})10DE", listed.get(uuid, ""))  # the device's id, then NVIDIA's
    return int(found[1], 16) if found else 0
