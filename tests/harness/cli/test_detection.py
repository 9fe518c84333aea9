"""Against stand-ins for the vendors' tools, which print what the real ones are documented to."""

import json
import shutil
import subprocess

import pytest

from triton_matrix.plan.detection import amd, intel, nvidia
from triton_matrix.plan.detection.common import identify

H100 = "NVIDIA H100 80GB HBM3, GPU-{}, 580.65.06, 81559 MiB, 9.0"
ROCMINFO = """\
Agent 1
  Name:                    AMD EPYC
  Device Type:             CPU
Agent 2
  Name:                    gfx1100
  Uuid:                    GPU-XX
  Marketing Name:          Radeon RX 7900 XTX
  Compute Unit:            96
  ISA Info:
      Name:                    amdgcn-amd-amdhsa--gfx1100
"""


@pytest.fixture
def tool(tmp_path):
    """Writes a tool, and returns variables under which it is the only one."""

    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
        return {"PATH": str(tmp_path)}

    return write


@pytest.fixture
def topology(tmp_path):
    """A CPU, three MI300X of which the second is not ours to open, and an MI210."""
    (tmp_path / "dev" / "dri").mkdir(parents=True)
    (tmp_path / "dev" / "kfd").touch()
    for node, (version, units) in {
        0: (0, 0),
        2: (90402, 304),
        3: (90402, 304),
        4: (90402, 304),
        10: (90010, 104),
    }.items():
        folder = tmp_path / "sys/class/kfd/kfd/topology/nodes" / str(node)
        (folder / "mem_banks/0").mkdir(parents=True)
        (folder / "mem_banks/0/properties").write_text(f"size_in_bytes {192 * 2**30}\n")
        (folder / "properties").write_text(
            f"gfx_target_version {version}\nsimd_count {units * 4}\nsimd_per_cu 4\nlds_size_in_kb 64\n"
            f"drm_render_minor {128 + node}\nunique_id {node}\n"
        )
        if node != 3:
            (tmp_path / "dev" / "dri" / f"renderD{128 + node}").touch()
    return tmp_path


@pytest.mark.parametrize(
    ("mask", "visible"),
    [(None, "aa bb cc"), ("", ""), ("-1", ""), ("2,0", "cc aa"), ("1,7,0", "bb"), ("GPU-c", "cc"), ("GPU-", "")],
)
def test_nvidia_obeys_the_mask(tool, mask, visible):
    variables = tool("nvidia-smi", "\n".join(f"echo '{H100.format(uuid)}'" for uuid in ("aa", "bb", "cc")))
    found = nvidia.devices(variables | ({} if mask is None else {"CUDA_VISIBLE_DEVICES": mask}))
    assert [device.visibility["CUDA_VISIBLE_DEVICES"] for device in found] == [f"GPU-{end}" for end in visible.split()]
    assert all((device.gpu.id, device.driver) == ("h100", "580.65.06") for device in found)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler to stand in for libcuda")
def test_among_unlike_cards_an_index_means_what_cuda_takes_it_to(tool, tmp_path):
    slow, fast = (f"{digit * 8}-{digit * 4}-{digit * 4}-{digit * 4}-{digit * 12}" for digit in "12")
    variables = tool("nvidia-smi", f"echo 'Tesla T4, GPU-{slow}, 580.1, 15109 MiB, 7.5'; echo '{H100.format(fast)}'")
    variables |= {"CUDA_VISIBLE_DEVICES": "0", "LD_LIBRARY_PATH": str(tmp_path)}
    source = """int cuInit(int flags) { return 0; }
        int cuDeviceGetUuid(char *uuid, int index) { __builtin_memset(uuid, 0x22, 16); return index; }"""
    subprocess.run(["cc", "-shared", "-o", tmp_path / "libcuda.so.1", "-xc", "-"], input=source, text=True, check=True)
    assert [device.gpu.id for device in nvidia.devices(variables)] == ["h100"]
    assert [device.gpu.id for device in nvidia.devices(variables | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"})] == ["t4"]


def test_an_old_driver_leaves_the_architecture_to_the_catalogue(tool):
    variables = tool(
        "nvidia-smi", 'case "$1" in *compute_cap*) exit 2;; esac; echo "Tesla T4, GPU-a, 470.1, 15109 MiB"'
    )
    assert [(device.gpu.id, device.gpu.arch) for device in nvidia.devices(variables)] == [("t4", "sm_75")]


def test_a_card_of_an_unknown_architecture_is_still_a_device(tool):
    (device,) = nvidia.devices(tool("nvidia-smi", "echo 'NVIDIA R900, GPU-a, 700.1, [N/A], 14.0'"))
    assert (device.gpu.id, device.gpu.arch, device.gpu.vendor) == ("r900", "sm_140", "nvidia")


def test_a_mig_slice_stays_the_only_thing_visible(tool):
    listing = r"GPU 0: H100 (UUID: GPU-aa)\n  MIG 1g Device 0: (UUID: MIG-1)\n  MIG 1g Device 1: (UUID: MIG-2)\n"
    variables = tool("nvidia-smi", f"[ $1 = -L ] && printf '{listing}' || echo '{H100.format('aa')}'")
    (device,) = nvidia.devices(variables | {"CUDA_VISIBLE_DEVICES": "MIG-2"})
    assert (device.gpu.id, device.visibility) == ("h100", {"CUDA_VISIBLE_DEVICES": "MIG-2"})


def test_a_failing_or_absent_tool_finds_nothing(tool, tmp_path):
    variables = tool("nvidia-smi", f"echo '{H100.format('aa')}'; exit 9")
    assert nvidia.devices(variables) == intel.devices(variables) == amd.devices(variables, tmp_path) == []


@pytest.mark.parametrize(
    ("masks", "nodes"),
    [
        ({}, [2, 4, 10]),
        ({"ROCR_VISIBLE_DEVICES": "2,1"}, [10, 4]),
        ({"ROCR_VISIBLE_DEVICES": "2,1", "HIP_VISIBLE_DEVICES": "1"}, [4]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-000000000000000a"}, [10]),
        ({"CUDA_VISIBLE_DEVICES": "0"}, [2]),
        ({"CUDA_VISIBLE_DEVICES": ""}, []),
    ],
)
def test_amd_masks_apply_one_after_the_other(topology, masks, nodes):
    found = amd.devices(masks, topology)
    assert [(device.gpu.id, device.visibility["ROCR_VISIBLE_DEVICES"]) for device in found] == [
        ("mi210" if node == 10 else "mi300x", f"GPU-{node:016x}") for node in nodes
    ]


def test_rocminfo_serves_where_there_is_no_topology(tool, tmp_path):
    (device,) = amd.devices(tool("rocminfo", f"echo '{ROCMINFO}'"), tmp_path)
    assert (device.gpu.id, device.gpu.processors, device.visibility["ROCR_VISIBLE_DEVICES"]) == ("rx7900xtx", 48, "0")


def test_intel_cards_are_known_by_name_or_by_pci_id(tool):
    cards = [
        {"device_id": 0, "device_name": "Intel(R) Data Center GPU Max 1550", "pci_device_id": "0xbd5"},
        {"device_id": 1, "device_name": "Intel(R) Graphics [0xe20b]", "pci_device_id": "0xe20b"},
    ]
    variables = tool("xpu-smi", f"echo '{json.dumps({'device_list': cards})}'")
    assert [device.gpu.arch for device in intel.devices(variables)] == ["pvc", "bmg"]
    (tile,) = intel.devices(variables | {"ZE_AFFINITY_MASK": "0.1"})
    assert (tile.gpu.id, tile.visibility) == ("max1550", {"ZE_AFFINITY_MASK": "0.1"})


@pytest.mark.parametrize("listing", ['{"device_list": null}', '{"device_list": []}', "null", "No device"])
def test_xpu_smi_without_a_device_finds_nothing(tool, listing):
    assert intel.devices(tool("xpu-smi", f"echo '{listing}'")) == []


@pytest.mark.parametrize(
    ("name", "arch", "pci_id", "processors", "gibibytes", "expected"),
    [
        ("AMD INSTINCT MI200 (MCM) OAM LC MBA HPE C2", "gfx90a", 0x7408, 110, 64, "mi250x"),
        ("AMD INSTINCT MI200 (MCM) OAM LC MBA HPE C2", "gfx90a", 0, 110, 64, "mi250x"),
        ("AMD Instinct MI250X/MI250", "gfx90a", 0, 104, 64, "mi250"),
        ("", "gfx90a", 0x740C, 104, 64, "mi250"),
        ("AMD Radeon Graphics", "gfx950", 0x75A0, 256, 288, "mi350x"),
        ("AMD Instinct MI300X VF", "gfx942", 0x74B5, 38, 24, "mi300x"),
        ("Aqua Vanjaram", "gfx942", 0, 304, 256, "mi325x"),
        ("Navi 31", "gfx1100", 0x7448, 48, 45, "w7900"),
        ("AMD Instinct MI308X", "gfx942", 0x74A2, 80, 192, "mi308x"),
        ("Intel(R) Graphics [0xe20b]", "bmg", 0xE20B, 0, 0, "b580"),
    ],
)
def test_a_card_is_recognised_whatever_it_is_called(name, arch, pci_id, processors, gibibytes, expected):
    assert identify(name, arch, pci_id=pci_id, processors=processors, memory_bytes=gibibytes * 2**30).id == expected


def test_an_nvidia_card_under_its_boards_name_is_known_by_pci_id(tool):
    script = """case "$1" in *pci*) echo "GPU-a, 0x20B010DE";; *) echo "PG509, GPU-a, 580, 40960 MiB, 8.0";; esac"""
    assert [device.gpu.id for device in nvidia.devices(tool("nvidia-smi", script))] == ["a100-40gb"]


def test_amds_override_of_the_architecture_is_obeyed_for_all_cards_or_one(topology):
    variables = {"HSA_OVERRIDE_GFX_VERSION": "9.0.10", "HSA_OVERRIDE_GFX_VERSION_10": "9.0.8"}
    assert [device.gpu.arch for device in amd.devices(variables, topology)] == ["gfx90a", "gfx90a", "gfx908"]
