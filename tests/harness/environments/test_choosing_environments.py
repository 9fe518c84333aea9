import os
import platform
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_index import write_wheel

from triton_matrix.config import releases
from triton_matrix.config.credentials import redact
from triton_matrix.config.errors import UsageError
from triton_matrix.plan import choosing, version_words

KNOWN = releases.load()


def pairs(tritons, torches="", known=KNOWN):
    specs = choosing.choose(tritons.split(), torches.split(), known)
    return [(spec.triton, spec.torch, spec.triton_distribution, spec.off_pin) for spec in specs]


def test_a_minor_is_its_newest_patch_with_the_torch_that_pins_it():
    assert pairs("3.3 3.3.0 3.3.1 3.0") == [
        ("3.3.1", "2.7.1", "triton", False),
        ("3.3.0", "2.7.0", "triton", False),
        ("3.0.0", "2.4.1", "triton", False),
    ]


def test_every_known_triton_has_a_torch_of_its_own():
    for triton, torch, _, off_pin in pairs(" ".join(map(str, KNOWN.triton))):
        assert {str(version): release.triton for version, release in KNOWN.torch.items()}[torch] == triton
        assert not off_pin


def test_lists_are_crossed_and_pairs_off_the_pin_are_marked():
    assert pairs("3.2 3.6", "2.10 2.6.0+rocm6.2.4") == [
        ("3.2.0", "2.10.0", "triton", True),
        ("3.2.0", "2.6.0+rocm6.2.4", "pytorch-triton-rocm", False),
        ("3.6.0", "2.10.0", "triton", False),
        ("3.6.0", "2.6.0+rocm6.2.4", "triton", True),
    ]


def test_a_vendor_alone_means_that_build_of_each_tritons_own_torch_where_there_is_one():
    assert [torch for _, torch, _, _ in pairs("3.1 3.8 3.9", "+ROCm +xpu")] == [
        "2.5.1+rocm6.2",
        "2.14.1+rocm7.14",
        "2.14.1+xpu",
        "2.15.0+rocm10.0",
        "2.15.0+xpu",
    ]


@pytest.mark.parametrize(
    ("triton", "torch", "expected"),
    [
        ("3.6", "2.10.0+cu129", "2.10.0+cu129"),
        ("3.9", "+cu136", "2.15.0+cu136"),
        ("3.9", "+cu126", "2.15.0+cu126"),
        ("3.9", "2.16+rocm", "2.16.0+rocm10.0"),
        ("latest", "+rocm", "own+rocm10.0"),
    ],
)
def test_a_build_that_is_not_listed_is_left_to_its_index(triton, torch, expected):
    assert [torch for _, torch, _, _ in pairs(triton, torch)] == [expected]


def test_an_xpu_build_goes_with_intels_own_patch_release():
    assert pairs("3.5", "+xpu") == [("3.5.0", "2.9.1+xpu", "pytorch-triton-xpu", False)]
    assert pairs("3.7.2", "+xpu") == pairs("", "2.13+xpu") == [("3.7.2", "2.13.0+xpu", "triton-xpu", False)]
    assert pairs("3.6", "2.11+xpu") == [("3.6.0", "2.11.0+xpu", "triton-xpu", True)]


def test_on_aarch64_the_same_environments_take_a_torch_with_cuda(monkeypatch):
    words = ["3.4", "3.6", "3.9"]
    names = [spec.name for spec in choosing.choose(words, [], KNOWN)]
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    specs = choosing.choose(words, [], KNOWN)
    assert [spec.name for spec in specs] == names
    assert [spec.torch_requirement for spec in specs] == ["torch==2.8.0+cu129", "torch==2.10.0+cu128", "torch==2.15.0"]
    assert [any("triton" in index.packages for index in spec.indexes) for spec in specs] == [True, False, False]


def test_a_torch_alone_brings_its_triton():
    assert pairs("", "2.11 2.9.0+xpu") == [
        ("3.6.0", "2.11.0", "triton", False),
        ("3.5.0", "2.9.0+xpu", "pytorch-triton-xpu", False),
    ]


@pytest.mark.parametrize(
    ("tritons", "torches", "message"),
    [
        ("3.2.1", "", "did you mean '3.2.0'"),
        ("3.20", "", "did you mean '3.2.0'"),
        ("32", "", "did you mean '3.2.0'"),
        ("3,2", "", "did you mean '3.2'"),
        ("3", "", "did you mean '3.9.0'"),
        ("3.0-nighty", "", "did you mean '3.0-nightly'"),
        ("3.1-nightly", "", "did you mean '3.0-nightly'"),
        ("2.3.1", "", "oldest supported is '3.0.0'"),
        ("3.2", "2.1", "oldest supported is '2.4.0'"),
        ("3.2", "2.60", "did you mean '2.6.0'"),
        ("3.2", "2.6.0+rcom6.1", "did you mean 'rocm6.1'"),
        ("missing/triton-3.2.0-py3-none-any.whl", "", "unknown path"),
        ("https://me:secret@127.0.0.1/triton.zip", "", "^https://127.0.0.1/triton.zip is not named like a wheel"),
    ],
)
def test_a_mistyped_word_is_refused_with_the_nearest(tritons, torches, message):
    with pytest.raises(UsageError, match=message):
        pairs(tritons, torches)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    *[
        st.from_regex(
            r"(|own|nightly|latest|[234]\.?\d?\d?(\.\d)?(rc1|\.dev1)?)(|\+(cu|cu126|rocm|rocm7\.1|xpu|cpu|x))",
            fullmatch=True,
        )
    ]
    * 2
)
def test_any_words_give_specs_or_a_usage_error(triton, torch):
    try:
        specs = choosing.choose([triton] if triton else [], [torch] if torch else [], KNOWN)
    except UsageError as error:
        assert "\n" not in str(error)
    else:
        [spec] = specs
        assert "/" not in spec.name
        assert not any("{build}" in index.url for index in spec.indexes)


def test_users_add_releases():
    known = releases.load({"torch": {"2.40.0": {"triton": "3.30.1", "builds": "rocm9.0"}}})
    assert choosing.newest_minors(known, 2) == ["3.9", "3.30"]
    assert pairs("3.30", "+rocm", known) == [("3.30.1", "2.40.0+rocm9.0", "triton-rocm", False)]


@pytest.mark.parametrize(
    ("release_settings", "index_settings", "message"),
    [
        ({"torhc": {}}, {}, "did you mean 'torch'"),
        ({"torch": {"2": {"17": {"0": {"triton": "3.10.0"}}}}}, {}, "need quotes"),
        ({"torch": {"2.17.0": {}}}, {}, "missing .* 'triton'"),
        ({"torch": {"2.17.0": {"triton": "next"}}}, {}, "'next' under releases is not a version"),
        ({"triton": {"3.10.0": {"needs": "numpy<<2"}}}, {}, "release '3.10.0'"),
        ({}, {"pytorhc": "https://127.0.0.1/{build}"}, "did you mean 'pytorch'"),
        ({}, {"pytorch": "127.0.0.1"}, "needs an http"),
        ({}, {"mine": {"url": "https://127.0.0.1", "package": ["a"]}}, "did you mean 'packages'"),
    ],
)
def test_bad_additions_name_the_cause(release_settings, index_settings, message):
    with pytest.raises(UsageError, match=message):
        releases.load(release_settings, index_settings)


def test_two_wheels_of_one_version_are_two_environments(tmp_path):
    wheels = [str(write_wheel(tmp_path / folder, "triton", "3.6.0+git1")) for folder in ("before", "after")]
    first, second = choosing.choose(wheels, [], KNOWN)
    assert first.name != second.name
    assert (first.triton, first.torch, first.off_pin) == ("3.6.0+git1", "2.10.0", True)


def test_added_requirements_are_checked_and_anchored(tmp_path):
    (tmp_path / "my lib").mkdir()
    assert version_words.requirement("./my lib", tmp_path) == (tmp_path / "my lib").as_uri()
    assert version_words.requirement("numpy<2", tmp_path) == "numpy<2"
    for word, message in [("numpy=2", "is not a requirement"), ("Triton==3.1.0", "choose it with --triton")]:
        with pytest.raises(UsageError, match=message):
            version_words.requirement(word, tmp_path)
    for word in ("{}example.org/lib", "https//{}example.org/lib", "lib @ {}example.org/a b"):
        with pytest.raises(UsageError) as refusal:
            version_words.requirement(word.format("me:swordfish@"), tmp_path)
        assert str(refusal.value).startswith(f"{word.format('')!r} is not a requirement")


def test_python_takes_an_interpreter_or_its_environment(tmp_path):
    (tmp_path / "bin").mkdir()
    os.symlink(sys.executable, tmp_path / "bin" / "python")
    assert choosing.existing(str(tmp_path)).existing_python == tmp_path / "bin" / "python"
    with pytest.raises(UsageError, match="no such interpreter"):
        choosing.existing(str(tmp_path / "python"))


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("ab1/@:%?#", max_size=8))
def test_no_password_survives_redaction(middle):
    text = f"Failed (https://me:X{middle}X@host:8443/simple/torch/), then https://host/a.whl?signature=X"
    assert redact(text) == "Failed (https://host:8443/simple/torch/), then https://host/a.whl"


def test_redaction_masks_tokens_and_keeps_what_is_not_secret():
    assert redact("https://host/Zx81kQ09pLm2vB7n/simple/") == "https://host/***/simple/"
    assert redact("https://t0ken@host/simple") == "https://host/simple"
    for kept in ("lib @ git+https://host/lib.git@v1", "https://host:8443/lib.git@v1", "file:///a@b/c.whl"):
        assert redact(kept) == kept
