import pytest
from stored_runs import MMA_TEXT, cell, crashed, failed, kernel, passed, undecided, write

from triton_matrix_probe.contract.records import WHOLE_SUITE

A, B, C = (f"test_ops.py::test_{name}" for name in "abc")
ROCM = {"torch": "2.6.0+rocm6.2.4", "triton_distribution": "pytorch-triton-rocm"}


@pytest.fixture
def verdicts(ask, results):
    def on(gpu="h100"):
        found = ask("advise", results, "--format", "json").json["gpus"][gpu]
        return {key: [each["triton"] for each in found[key]] for key in ("use", "avoid", "unproven")}

    return on


@pytest.fixture
def pinned(ask, results):
    def lines(*flags):
        out = ask("advise", results, "--format", "constraints", *flags).out
        return [line for line in out.splitlines() if not line.startswith("#")]

    return lines


@pytest.fixture
def regression(results):
    for triton in ("3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.3.1"):
        broken = triton in ("3.1.0", "3.2.0", "3.3.1")
        write(results, cell(triton, declared_triton="triton>=3.2"), crashed(A) if broken else passed(A), passed(B))
        write(results, cell(triton, "rtx4090"), passed(A), passed(B))


def test_exactly_what_failed_is_avoided_and_one_pin_serves_all(ask, results, regression, verdicts, pinned):
    assert verdicts() == {"use": ["3.0.0", "3.3.0"], "avoid": ["3.1.0", "3.2.0", "3.3.1"], "unproven": []}
    assert pinned() == ["triton==3.3.0", "torch==2.7.0"]
    assert pinned("--gpu", "RTX 4090") == ["triton==3.3.1", "torch==2.7.1"]
    faq = ask("advise", results).out
    assert f"### `{MMA_TEXT}`\n\nOn Hopper (h100), avoid Triton 3.1.0, 3.2.0 and 3.3.1" in faq
    assert "num_warps 8 and 16" in faq and "pip install torch==2.7.0 triton==3.3.0\n" in faq
    assert "declares `triton>=3.2`, which allows the failing 3.2.0 and 3.3.1" in faq
    assert "works" not in faq


@pytest.mark.parametrize(
    "doubtful",
    [
        [undecided(WHOLE_SUITE, "not-run")],
        [passed(A), passed(B), undecided(C, "not-run")],
        [undecided(A, "skip"), passed(B), passed(C)],
        [undecided(A, "inconclusive"), passed(B), passed(C)],
        [passed(A, launches=0), passed(B), passed(C)],
        [passed(B), passed(C)],
        [passed(A), undecided(B, "skip"), undecided(C, "skip")],
        [passed(A), passed(B), passed(C, flaky=True)],
    ],
)
def test_a_version_that_was_not_shown_to_pass_is_never_recommended(results, verdicts, pinned, doubtful):
    write(results, cell("3.0.0"), passed(A), passed(B), passed(C))
    write(results, cell("3.1.0"), crashed(A), passed(B), passed(C))
    write(results, cell("3.2.0"), *doubtful)
    assert verdicts() == {"use": ["3.0.0"], "avoid": ["3.1.0"], "unproven": ["3.2.0"]}
    assert pinned()[0] == "triton==3.0.0"


def test_a_failure_on_hardware_outranks_a_virtual_pass_with_any_torch(results, verdicts):
    write(results, cell("3.1.0"), passed(A))
    write(results, cell("3.2.0"), passed(A))
    write(results, cell("3.2.0", evidence="hardware", torch="2.11.0", off_pin=True), failed(A))
    assert verdicts() == {"use": ["3.1.0"], "avoid": ["3.2.0", "3.2.0"], "unproven": []}


def test_what_works_is_preferred_to_what_only_compiles(ask, results, pinned):
    write(results, cell("3.1.0", evidence="hardware"), passed(A))
    write(results, cell("3.2.0"), passed(A))
    assert pinned()[0] == "triton==3.1.0"
    assert "3.1.0 (works); 3.2.0 (compiles)" in ask("advise", results).out


@pytest.mark.parametrize(
    ("other", "failure", "culprit"),
    [
        (cell("3.1.0"), crashed(A), "triton"),
        (cell("3.1.0"), failed(A, "error", "TypeError"), "either"),
        (cell("3.1.0", torch="2.6.0+cu124"), failed(A, "error", "TypeError"), "triton"),
        (cell("3.2.0", torch="2.7.0"), failed(A, "error", "TypeError"), "torch"),
    ],
)
def test_triton_is_blamed_only_for_compiling_or_with_torch_held_equal(ask, results, other, failure, culprit):
    write(results, other, passed(A))
    write(results, cell("3.2.0"), failure)
    (avoided,) = ask("advise", results, "--format", "json").json["gpus"]["h100"]["avoid"]
    assert avoided["causes"][0]["blame"] == culprit


def test_a_pair_off_torchs_pin_comes_with_its_override(ask, results, pinned):
    write(results, cell("3.2.0", torch="2.10.0+cu128", off_pin=True), passed(A))
    write(results, cell("3.2.0"), failed(A, "error", "TypeError"))
    assert "pip install torch==2.10.0\npip install triton==3.2.0 setuptools\n" in ask("advise", results).out
    assert pinned() == ["triton==3.2.0", "torch!=2.6.0"]


def test_a_vendors_build_comes_with_its_index(ask, results, pinned):
    index = "https://download.pytorch.org/whl/rocm6.2.4"
    write(results, cell("3.2.0", "mi300x", torch_index=index, triton_source=index, **ROCM), passed(A))
    write(results, cell("3.2.0"), passed(A))
    assert pinned("--gpu", "amd") == [
        f"--extra-index-url {index}",
        "pytorch-triton-rocm==3.2.0",
        "torch==2.6.0+rocm6.2.4",
    ]
    assert pinned() == ["triton==3.2.0", "pytorch-triton-rocm==3.2.0", "torch==2.6.0"]
    assert f"pytorch-triton-rocm==3.2.0 setuptools --extra-index-url {index}" in ask("advise", results).out


def test_a_torch_that_stood_in_yields_no_unqualified_rocm_pin(ask, results, pinned):
    write(results, cell("3.2.0", "mi300x", torch_stand_in=True), passed(A))
    assert pinned() == ["triton==3.2.0"]
    assert "stood in" in ask("advise", results, "--format", "constraints").out
    assert "this is not a tested ROCm pin" in ask("advise", results).out
    assert ask("advise", results, "--format", "json").json["gpus"]["mi300x"]["best"]["install"] == []


def test_a_test_that_fails_everywhere_chooses_nothing_and_leaves_nothing_clean(ask, results, verdicts, pinned):
    always = failed(C, "error", "KeyError: 'x'")
    write(results, cell("3.1.0"), passed(A), passed(B), always)
    write(results, cell("3.2.0"), crashed(A), passed(B), always)
    assert verdicts() == {"use": [], "avoid": ["3.2.0"], "unproven": []}
    assert pinned()[0] == "triton==3.1.0"
    faq = ask("advise", results).out
    assert "No version is clean on h100" in faq
    assert faq.index("What fails with every version") < faq.index("### `KeyError")


def test_where_all_fail_the_least_bad_is_named_and_pinned_only_on_request(ask, results, pinned):
    write(results, cell("3.1.0"), crashed(A), passed(B), passed(C))
    write(results, cell("3.2.0"), passed(A), failed(B), failed(C))
    faq = ask("advise", results).out
    assert "The least bad is Triton 3.1.0 with torch 2.5.1, in which this is broken:" in faq
    assert f"- `matmul` (in `ops.matmul`) on Hopper (h100): `{MMA_TEXT}`" in faq
    assert (pinned(), ask("advise", results, "--format", "constraints").code) == (["triton<0"], 1)
    assert pinned("--least-bad") == ["triton==3.1.0", "torch==2.5.1"]


def test_gpus_that_need_different_versions_each_get_their_own(ask, results, pinned):
    for gpu, bad in (("h100", "3.1.0"), ("t4", "3.2.0")):
        for triton in ("3.1.0", "3.2.0"):
            write(results, cell(triton, gpu), crashed(A) if triton == bad else passed(A), passed(B))
    faq = ask("advise", results).out
    assert "On t4, use Triton 3.1.0" in faq and "On h100, use Triton 3.2.0" in faq
    assert pinned() == ["triton<0"]
    assert "these results have no b200" in ask("advise", results, "--gpu", "b200").err


def test_only_the_marked_block_of_a_faq_is_replaced(ask, results, regression, tmp_path):
    page, link = tmp_path / "page.md", tmp_path / "FAQ.md"
    before, after = b"\xef\xbb\xbf# FAQ \xe9\r\n\r\nOurs.", b"\r\n## More\nwithout an end of line"
    page.write_bytes(before)
    page.chmod(0o640)
    link.symlink_to(page)
    assert ask("advise", results, "--write", link, "--check").code == 1
    assert page.read_bytes() == before
    assert ask("advise", results, "--write", link).code == 0
    page.write_bytes(page.read_bytes() + after)
    assert ask("advise", results, "--write", link, "--check").code == 0

    write(results, cell("3.6.0"), passed(A), passed(B))
    assert ask("advise", results, "--write", link, "--check").code == 1
    ask("advise", results, "--write", link)
    content = page.read_bytes()
    assert content.startswith(before) and content.endswith(after) and b"3.6.0" in content
    assert content.count(b"Which Triton") == 1
    assert link.is_symlink() and page.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("content", "flags", "said"),
    [
        (b"<!-- triton-matrix: begin -->\nours\n", [], "needs one begin mark"),
        (b"<!-- triton-matrix: end -->\n<!-- triton-matrix: begin -->\n", [], "needs one begin mark"),
        ("# FAQ".encode("utf-16"), [], "not UTF-8"),
        (b"numpy<2\n", ["--format", "constraints"], "constraints that it wrote"),
    ],
)
def test_a_file_that_cannot_be_updated_safely_is_left_alone(ask, results, regression, tmp_path, content, flags, said):
    (tmp_path / "file").write_bytes(content)
    answer = ask("advise", results, "--write", "file", *flags)
    assert answer.code == 2 and said in answer.err
    assert (tmp_path / "file").read_bytes() == content


def test_a_version_that_lacks_a_feature_beats_one_that_fails_it_and_more(ask, results):
    write(results, cell("3.1.0"), passed(A), undecided(B, "unsupported"), passed(C))
    write(results, cell("3.2.0"), passed(A), crashed(B), failed(C))
    assert ask("advise", results, "--format", "json").json["gpus"]["h100"]["least_bad"]["triton"] == "3.1.0"


def test_a_flaky_release_alone_is_pinned_only_on_request_and_never_works(ask, results, pinned):
    write(results, cell(evidence="hardware"), passed(A, flaky=True), passed(B))
    faq = ask("advise", results).out
    assert "works" not in faq and "1 test passed only at the second try" in faq
    assert (pinned(), pinned("--least-bad")[0]) == (["triton<0"], "triton==3.2.0")


def test_an_abandoned_run_counts_only_for_what_failed_in_it(ask, results, pinned):
    write(results, cell("3.1.0"), crashed(A), passed(B))
    write(results, cell("3.2.0"), passed(A), passed(B))
    write(results, cell("3.1.0", "t4"), passed(A), passed(B))
    write(results, cell("3.2.0", "t4"), passed(A), owed=[B], end=False)
    write(results, cell("3.2.0", "a100"), owed=[A, B], end=False)
    assert pinned()[0] == "triton==3.2.0"
    assert "It is not a tested pin on t4 and a100." in ask("advise", results, "--format", "constraints").out
    faq = ask("advise", results).out
    assert "On t4, use Triton 3.1.0" in faq and "no advice for a100: the tests were not run in full" in faq
    write(results, cell("3.2.0", "a100"), crashed(A), owed=[B], end=False)
    assert pinned() == ["triton<0"]


def test_a_pair_that_cannot_run_says_why(ask, results, pinned):
    why = "torch 2.6.0 has no code for sm_120"
    write(results, cell("3.2.0", "rtx5090"), undecided(A, "unsupported", why))
    write(results, cell("3.2.0"), passed(A))
    assert "no advice for rtx5090: none of the versions tested can run there" in ask("advise", results).out
    write(results, cell("3.6.0", "rtx5090"), passed(A))
    found = ask("advise", results, "--format", "json").json["gpus"]["rtx5090"]
    assert ([each["why"] for each in found["cannot_run"]], found["unproven"]) == ([why], [])
    faq = ask("advise", results).out
    assert f"Triton 3.2.0 cannot run on Blackwell (rtx5090): `{why}`" in faq and "Unproven" not in faq
    assert pinned() == ["triton<0"]


def test_a_failure_names_its_python(ask, results):
    write(results, cell("3.1.0", python="3.12.4"), failed("test_ops.py", "import", "No module named 'x'", launches=0))
    write(results, cell("3.2.0", torch="2.5.1+cu124", python="3.11.9"), passed(A))
    faq = ask("advise", results).out
    assert "with Python 3.12). The results do not show that Triton is at fault" in faq
    write(results, cell("3.1.0", python="3.11.9"), passed(A))
    faq = ask("advise", results).out
    assert "It does not happen with Python 3.11." in faq and "| 3.1.0 (with Python 3.12) |" in faq


@pytest.mark.parametrize(
    ("outcome", "said"),
    [
        ("", "`torch.compile` was not checked with this pair."),
        ("ok", "`torch.compile` still builds its kernels with this pair"),
        ("no key in /home/me/a.py", "`torch.compile` is broken with this pair: `no key in a.py`."),
    ],
)
def test_a_pair_off_torchs_pin_says_what_becomes_of_torch_compile(ask, results, outcome, said):
    write(results, cell(torch="2.10.0", off_pin=True, torch_compile=outcome), passed(A))
    assert said in ask("advise", results).out
    assert said.replace("`", "") in ask("advise", results, "--format", "constraints").out


def test_a_pair_that_breaks_torch_compile_is_the_last_choice(results, pinned):
    write(results, cell("3.1.0", torch="2.10.0", off_pin=True), passed(A))
    write(results, cell("3.2.0", torch="2.10.0", off_pin=True, torch_compile="ImportError"), passed(A))
    assert pinned() == ["triton==3.1.0"]


def test_it_says_what_each_kernel_needs_on_which_gpu(ask, results):
    def scan(*outcome):
        return [kernel(*outcome, name=f"chunk_scan_{step}", file=f"src/lib/scan/{step}.py") for step in "hoqv"]

    for triton in ("3.0.0", "3.1.0", "3.2.0", "3.6.0"):
        for gpu in ("a100", "h100", "h800"):
            aborts = gpu != "a100" and triton < "3.2"
            first = failed(A, "crash", "abort", *scan("crash", "abort")) if aborts else passed(A, *scan())
            second = failed(B, "error", "KeyError: 1", location="lib/norm.py:3") if triton == "3.6.0" else passed(B)
            write(results, cell(triton, gpu, torch="2.10.0"), first, second, passed(C))
    assert [line for line in ask("advise", results).out.splitlines() if " need" in line or "the rest" in line] == [
        "- `lib.norm` needs Triton 3.2.0 or earlier."
        " The releases between that and 3.6.0, which fails, were not tested.",
        "- 4 `chunk_scan_*` kernels (in 4 modules of `lib.scan`) on Hopper (h100, h800) need Triton 3.2.0 or later.",
        "- In the rest of the tests, everything compiles with Triton 3.0.0 or later.",
    ]


def test_no_range_is_claimed_over_a_version_that_skipped_the_test(ask, results):
    write(results, cell("3.0.0"), crashed(A), passed(B, kernel()))
    write(results, cell("3.1.0"), passed(A), passed(B))
    write(results, cell("3.2.0"), undecided(A, "skip"), passed(B))
    assert "on Hopper (h100) fails for some inputs with Triton 3.0.0.\n" in ask("advise", results).out


def test_an_import_that_stops_every_test_is_not_laid_to_one_module(ask, results):
    broken = failed("test_ops.py", "import", "No module named 'triton.x'", launches=0, location="lib/mlp.py:2")
    write(results, cell("3.1.0", torch="2.10.0"), broken)
    write(results, cell("3.2.0", torch="2.10.0"), passed(A))
    faq = ask("advise", results).out
    assert "- Everything on Hopper (h100) needs Triton 3.2.0 or later.\n\n" in faq
    assert "Importing fails in `lib.mlp`." in faq


@pytest.mark.parametrize(
    ("message", "log", "headline"),
    [
        (
            "BackendCompilerFailed: backend='inductor' raised:",
            "E   torch._dynamo.exc.BackendCompilerFailed: backend='inductor' raised:\nE   ImportError: no key\nE   \n",
            "ImportError: no key",
        ),
        ("BackendCompilerFailed: backend='inductor' raised: KeyError: 'x'", "", "KeyError: 'x'"),
        ("InductorError: ImportError: no key", "", "ImportError: no key"),
        (
            "CompilationError: at 3:4:",
            "E  CompilationError: at 3:4:\nE  def f(x):\nE    x.y\nE  NameError('y')",
            "NameError: y",
        ),
        ("RuntimeError: CUDA error: misaligned address", "", "RuntimeError: CUDA error: misaligned address"),
        ("ValueError: bad shapes:", "", "ValueError: bad shapes:"),
    ],
)
def test_a_headline_is_the_line_that_says_what_is_wrong(ask, results, message, log, headline):
    write(results, cell(), failed(A, "error", message, log=log), passed(B))
    assert f"### `{headline}`\n" in ask("advise", results).out
    assert f"error: {headline}\n" in ask("report", results).out


def test_a_headline_holds_no_one_gpus_figures_and_a_common_message_no_link(ask, results):
    for gpu, limit in (("t4", 65536), ("rtx4090", 101376)):
        message = f"out of resource: shared memory, Required: 114688, Hardware limit: {limit}. Reducing may help."
        write(results, cell("3.6.0", gpu), failed(A, "resources", message, kernel("resources", message)), passed(B))
    write(results, cell("3.6.0", evidence="hardware"), failed(A, message="o diff: 1 ratio: 2"), passed(B))
    faq = ask("advise", results).out
    assert "### `out of resource: shared memory, Required: 114688, Hardware limit: ...`" in faq
    assert "https://" not in faq + ask("report", results).out


def test_a_gpu_is_not_called_unclean_while_a_version_is_untried_there(ask, results):
    write(results, cell("3.1.0"), crashed(A), passed(B))
    write(results, cell("3.2.0"), owed=[A, B], end=False)
    faq = ask("advise", results).out
    assert "No version is clean" not in faq and "The nearest is Triton 3.1.0" in faq
    assert "this affects Triton 3.1.0" in faq and "avoid Triton" not in faq


@pytest.mark.parametrize(
    ("evidence", "flaky", "cured"), [("hardware", False, True), ("hardware", True, False), ("compiled", False, False)]
)
def test_wrong_values_are_cured_only_by_a_steady_pass_that_checked_values(ask, results, evidence, flaky, cured):
    write(results, cell("3.1.0", evidence="hardware"), failed(A, "mismatch", "off", kernel()), passed(B))
    write(results, cell("3.2.0", evidence=evidence), passed(A, kernel(), flaky=flaky), passed(B))
    faq = ask("advise", results).out
    assert ("needs Triton 3.2.0" in faq, "does not happen with Triton 3.2.0" in faq) == (cured, cured)


@pytest.mark.parametrize("third", [[passed(A), passed(B)], [undecided(A, "not-run"), undecided(B, "not-run")]])
def test_a_failure_is_not_called_incurable_while_a_version_could_not_have_shown_it(ask, results, third):
    for triton in ("3.1.0", "3.2.0"):
        write(results, cell(triton, evidence="hardware"), failed(A), passed(B))
    assert "No version is clean" in ask("advise", results).out
    write(results, cell("3.6.0"), *third)
    faq = ask("advise", results).out
    assert "No version is clean" not in faq and "3.6.0 (compiles, not clean)" not in faq
    assert "neither seen nor ruled out with Triton 3.6.0 on h100." in faq


@pytest.mark.parametrize("on_hardware", [[], [undecided(B, "not-run")]])
def test_nothing_works_while_a_test_is_left_open(ask, results, on_hardware):
    write(results, cell(), passed(A), undecided(B, "inconclusive"))
    write(results, cell(evidence="hardware"), passed(A), *on_hardware)
    for style in ("markdown", "json", "constraints"):
        assert "works" not in ask("advise", results, "--format", style).out
    write(results, cell(evidence="hardware"), passed(B))
    assert "It works" in ask("advise", results).out


def test_no_command_installs_a_release_in_place_of_a_torch_built_by_hand(ask, results):
    write(results, cell(torch="2.6.0+git1a2b3c4"), passed(A))
    faq = ask("advise", results).out
    assert "pip install" not in faq and "from no known index" in faq


def test_a_vendors_triton_off_the_pin_of_an_existing_environment_comes_from_the_vendors_index(ask, results):
    write(results, cell("3.1.0", "mi300x", off_pin=True, **ROCM), passed(A))
    last = ask("advise", results, "--format", "json").json["gpus"]["mi300x"]["best"]["install"][-1]
    assert "pytorch-triton-rocm==3.1.0" in last and last.endswith("https://download.pytorch.org/whl/rocm6.2.4")
