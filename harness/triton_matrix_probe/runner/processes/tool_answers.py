"""nvidia-smi and AMD's tools, for a virtual GPU that is alone in its machine, and idle.

It runs as a script with only the standard library: tool_answers.py JOURNAL GPU-AS-JSON TOOL [ARGUMENT ...]
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

NVIDIA_DRIVER = "580.82.07"
UUID = "GPU-00000000-0000-0000-0000-000000000000"

_RULE = "=" * 80


class UnanswerableError(Exception):
    pass


class Card:
    """Keeps track of what an answer rests on, in the fields of a journal's note."""

    def __init__(self, facts: Mapping[str, Any]) -> None:
        self._facts = facts
        self.note: dict[str, Any] = {"facts": []}

    def __getitem__(self, name: str) -> Any:
        self.note["facts"].append(name)
        return self._facts[name]

    def made_up(self, answer: str) -> str:
        self.note["unreliable"] = (
            "it asks a vendor's tool about the driver or the GPU's load, which a virtual one lacks"
        )
        return answer

    @property
    def mebibytes(self) -> int:
        return int(self["memory_bytes"] >> 20)

    @property
    def compute_units(self) -> int:
        """On RDNA cards, torch counts pairs of them."""
        return int(self["processors"] * (1 if self["arch"].startswith("gfx9") else 2))


class _Parser(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UnanswerableError


_NVIDIA_FIELDS: dict[str, tuple[Callable[[Card], object], str]] = {  # with their units
    "name": (lambda card: card["name"], ""),
    "index": (lambda card: 0, ""),
    "count": (lambda card: 1, ""),
    "uuid": (lambda card: UUID, ""),
    "compute_cap": (lambda card: f"{card['arch'][3:-1]}.{card['arch'][-1]}", ""),
    "driver_version": (lambda card: card.made_up(NVIDIA_DRIVER), ""),
    "memory.total": (lambda card: card.mebibytes, "MiB"),
    "memory.free": (lambda card: card.made_up(str(card.mebibytes)), "MiB"),
    "memory.used": (lambda card: card.made_up("0"), "MiB"),
    "utilization.gpu": (lambda card: card.made_up("0"), "%"),
    "utilization.memory": (lambda card: card.made_up("0"), "%"),
}


def _nvidia_smi(card: Card, arguments: list[str]) -> str:
    parser = _Parser()
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-i", "--id", choices=["0", UUID])
    parser.add_argument("--query-gpu")
    parser.add_argument("--format", default="")
    asked = parser.parse_args(arguments)
    if asked.query_gpu:
        return _nvidia_query(card, asked.query_gpu.split(","), {word.strip() for word in asked.format.split(",")})
    if asked.list_gpus:
        return f"GPU 0: {card['name']} (UUID: {UUID})"
    rows = [
        f"NVIDIA-SMI {NVIDIA_DRIVER}    Driver Version: {NVIDIA_DRIVER}    CUDA Version: 13.0",
        "GPU  Name                                    | Memory-Usage",
        f"  0  {card['name']:39} | 0MiB / {card.mebibytes}MiB",
        "No running processes found",
    ]
    return "\n".join(f"| {row:76} |" for row in rows)


def _nvidia_query(card: Card, fields: list[str], form: set[str]) -> str:
    fields = [field.strip().removeprefix("gpu_") for field in fields]
    if "csv" not in form or not form <= {"csv", "noheader", "nounits"} or not set(fields) <= _NVIDIA_FIELDS.keys():
        raise UnanswerableError
    header, values = [], []
    for field in fields:
        answer, unit = _NVIDIA_FIELDS[field]
        header.append(f"{field} [{unit}]" if unit else field)
        values.append(f"{answer(card)} {unit}" if unit and "nounits" not in form else str(answer(card)))
    return "\n".join(map(", ".join, [values] if "noheader" in form else [header, values]))


def _rocm_smi(card: Card, arguments: list[str]) -> str:
    parser = _Parser()
    parser.add_argument("-d", "--device", choices=["0"])
    parser.add_argument("--showproductname", action="store_true")
    parser.add_argument("--showmeminfo", choices=["vram"])
    parser.add_argument("--json", action="store_true")
    asked = parser.parse_args(arguments)
    fields = {}
    if asked.showmeminfo:
        fields["VRAM Total Memory (B)"] = str(card["memory_bytes"])
        fields["VRAM Total Used Memory (B)"] = card.made_up("0")
    if asked.showproductname:
        fields["Card Series"] = card["name"]
        fields["Card Vendor"] = "Advanced Micro Devices, Inc. [AMD/ATI]"
        fields["GFX Version"] = card["arch"]
    if asked.json and not fields:
        raise UnanswerableError
    if asked.json:
        return json.dumps({"card0": fields})
    rows = [f"GPU[0]\t\t: {name}: {value}" for name, value in fields.items()]
    rows = rows or ["Device  VRAM%  GPU%", "0       0%     0%"]
    return "\n".join([" ROCm System Management Interface ".center(80, "="), *rows, _RULE])


def _amd_smi(card: Card, arguments: list[str]) -> str:
    parser = _Parser()
    parser.add_argument("command", nargs="?", choices=["list", "static"])
    parser.add_argument("-g", "--gpu", choices=["0", "all"])
    parser.add_argument("-a", "--asic", action="store_true")
    parser.add_argument("--json", action="store_true")
    asked = parser.parse_args(arguments)
    if asked.json:  # its shape changes from one ROCm to the next
        raise UnanswerableError
    if asked.command == "list":
        return f"GPU: 0\n    BDF: 0000:00:00.0\n    UUID: {UUID.removeprefix('GPU-')}"
    if asked.command == "static" and not asked.asic:
        raise UnanswerableError
    return f"""GPU: 0
    ASIC:
        MARKET_NAME: {card["name"]}
        VENDOR_ID: 0x1002
        VENDOR_NAME: Advanced Micro Devices Inc. [AMD/ATI]
        NUM_COMPUTE_UNITS: {card.compute_units}
        TARGET_GRAPHICS_VERSION: {card["arch"]}"""


def _rocminfo(card: Card, arguments: list[str]) -> str:
    _Parser().parse_args(arguments)
    features = ":sramecc+:xnack-" if card["arch"].startswith("gfx9") else ""
    return f"""ROCk module is loaded
==========
HSA Agents
==========
*******
Agent 1
*******
  Name:                    CPU
  Marketing Name:          CPU
  Vendor Name:             CPU
  Device Type:             CPU
*******
Agent 2
*******
  Name:                    {card["arch"]}
  Uuid:                    GPU-XX
  Marketing Name:          {card["name"]}
  Vendor Name:             AMD
  Device Type:             GPU
  Compute Unit:            {card.compute_units}
  Wavefront Size:          {card["warp_size"]}({card["warp_size"]:#x})
  Workgroup Max Size:      1024(0x400)
  Pool Info:
    Pool 1
      Segment:                 GLOBAL; FLAGS: COARSE GRAINED
      Size:                    {card["memory_bytes"] >> 10}({card["memory_bytes"] >> 10:#x}) KB
    Pool 2
      Segment:                 GROUP
      Size:                    {card["shared_bytes"] >> 10}({card["shared_bytes"] >> 10:#x}) KB
  ISA Info:
    ISA 1
      Name:                    amdgcn-amd-amdhsa--{card["arch"]}{features}
*** Done ***"""


def _architecture(card: Card, arguments: list[str]) -> str:
    parser = _Parser()
    parser.add_argument("-t", choices=["GPU"])
    parser.parse_args(arguments)
    return str(card["arch"])


_ANSWERS = {
    "nvidia-smi": _nvidia_smi,
    "rocm-smi": _rocm_smi,
    "amd-smi": _amd_smi,
    "rocminfo": _rocminfo,
    **dict.fromkeys(["rocm_agent_enumerator", "amdgpu-arch", "offload-arch"], _architecture),
}


def main(journal: str, facts: str, tool: str, *arguments: str) -> int:
    card = Card(json.loads(facts))
    try:
        answer = _ANSWERS[tool](card, list(arguments))
    except UnanswerableError:
        answer = ""
        card.note["undecidable"] = f"it runs `{' '.join([tool, *arguments])}`, which only a real GPU can answer"
    with open(journal, "a") as file:
        file.write(json.dumps(card.note) + "\n")
    print(answer or card.note["undecidable"], file=sys.stdout if answer else sys.stderr)
    return 0 if answer else 2


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
