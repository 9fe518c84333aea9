import re
from dataclasses import replace

import pytest

from triton_matrix.config import gpus
from triton_matrix.config.errors import UsageError

SPELLINGS = {
    "rtx4090": ["4090", "RTX 4090", "rtx-4090", "RTX_4090", "NVIDIA GeForce RTX 4090", "sm_89", "8.9", "Ada"],
    "h100": ["H100", "sm_90", "sm90a", "90", "Hopper", "H100 SXM5 80GB", "H100-80G"],
    "h100-nvl": ["H100 NVL", "H100 NVL 94GB"],
    "a100-40gb": ["A100-PCIE-40GB", "A100 40GB", "a100_40g"],
    "gh200": ["GH200", "NVIDIA GH200 480GB", "GH200 96GB"],
    "h20-3e": ["H20 141GB"],
    "rtxpro6000": ["NVIDIA RTX PRO 6000 Blackwell Server Edition"],
    "h100-pcie": ["H100 PCIe", "h100_pcie"],
    "h800": ["H800", "H800 PCIe"],
    "a100": ["A100-PCIE-80GB", "sm_80", "a100 80gb"],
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


@pytest.mark.parametrize(
    ("text", "arch"),
    [
        ("rtx5050", "sm_120"),
        ("RTX 5060 Ti", "sm_120"),
        ("rtx4050", "sm_89"),
        ("rtx2060", "sm_75"),
        ("a1000", "sm_86"),
        ("RTX 3080 12GB", "sm_86"),
        ("b100", "sm_100"),
        ("mi308x", "gfx942"),
        ("a380", "dg2"),
        ("rx6700xt", None),
        ("rx580", None),
        ("mi50", None),
        ("p100", None),
        ("gtx1080ti", None),
    ],
)
def test_a_real_card_that_is_not_listed_is_offered_only_its_own_architecture(text, arch):
    with pytest.raises(UsageError) as raised:
        gpus.find(text)
    offered = re.search("did you mean '(.*)'", str(raised.value))
    assert (gpus.find(offered[1]).arch if offered else None) == arch


def test_a_stated_size_never_gives_a_card_with_another():
    for gpu in gpus.catalogue():
        for gibibytes in (8, 12, 16, 24, 32, 40, 48, 80, 96, 141):
            if found := gpus.named(f"{gpus.id_for(gpu.id)} {gibibytes}GB"):
                assert found.memory_bytes / 2**30 == pytest.approx(gibibytes, rel=0.1), (gpu.id, gibibytes)
