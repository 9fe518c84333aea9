from dataclasses import replace

import pytest

from triton_matrix.config import gpus
from triton_matrix.config.errors import UsageError

SPELLINGS = {
    "rtx4090": ["4090", "RTX 4090", "rtx-4090", "RTX_4090", "NVIDIA GeForce RTX 4090", "sm_89", "8.9", "Ada"],
    "h100": ["H100", "sm_90", "sm90a", "90", "Hopper", "H100 SXM5 80GB", "H100-80G", "H100 NVL"],
    "h100-pcie": ["H100 PCIe", "h100_pcie"],
    "h800": ["H800", "H800 PCIe"],
    "a100": ["A100-PCIE-40GB", "sm_80", "a100 80gb"],
    "a10g": ["A10G"],
    "t4": ["Tesla T4", "sm_75"],
    "b200": ["sm_100a", "10.0"],
    "mi300x": ["MI300X", "MI 300X", "mi300", "gfx942", "GFX942:sramecc+:xnack-"],
    "rx7900xtx": ["7900 XTX", "gfx1100"],
    "max1550": ["Max 1550", "pvc"],
}


@pytest.mark.parametrize(("text", "expected"), [(text, key) for key, texts in SPELLINGS.items() for text in texts])
def test_what_people_type_names_the_catalogue_id(text, expected):
    assert gpus.find(text).id == expected


def test_every_entry_is_found_by_its_id_and_its_architecture():
    for gpu in gpus.catalogue():
        assert gpus.find(gpu.id.upper()) == gpu
        assert gpus.find(gpu.name).name == gpu.name
        assert gpus.find(gpu.arch).arch == gpu.arch


def test_limits_and_warp_sizes_follow_the_architecture():
    facts = {gpu.id: (gpu.shared_bytes, gpu.warp_size) for gpu in gpus.catalogue()}
    assert [facts[key] for key in ("a100", "rtx4090", "h800", "mi300x", "mi355x", "rx9070")] == [
        (166912, 32),
        (101376, 32),
        (232448, 32),
        (65536, 64),
        (163840, 64),
        (65536, 32),
    ]


@pytest.mark.parametrize(("text", "nearest"), [("h1000", "h100"), ("mi30x", "mi300x"), ("gfx943", "gfx942")])
def test_a_slip_is_answered_with_the_nearest(text, nearest):
    with pytest.raises(UsageError, match=f"did you mean '{nearest}'"):
        gpus.find(text)


@pytest.mark.parametrize("text", ["NVIDIA", "", "80GB", "RTX 4090 Laptop GPU"])
def test_a_word_that_names_no_entry_is_not_guessed_at(text):
    with pytest.raises(UsageError):
        gpus.find(text)


def test_the_users_entry_outranks_ours():
    theirs = replace(gpus.find("a100"), processors=14)
    assert gpus.find("A100", [theirs]) == theirs
