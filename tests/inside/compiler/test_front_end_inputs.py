"""What the front end made of a kernel is reused only if running it again would make the same."""

import importlib
import linecache
import sys
import warnings
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
from launching import HOPPER, Store, compile_call, make_job
from triton.compiler.code_generator import CodeGenerator

from triton_matrix_probe.compiler import front_end, front_end_inputs, helpers
from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.host_link import HostLink

LIBRARY = """
import math
import triton
import triton.language as tl
import settings
from triton.language.extra import libdevice
from settings import inner

SCALE = tl.constexpr(2)
function = tl.exp
value = object()  # a variable of the kernel has this name too

@triton.jit
def helper(x, shift=SCALE):
    return libdevice.tanh(inner(x)) + shift

def make():
    @triton.jit
    def kernel(pointer, N: tl.constexpr):
        at = pointer + tl.arange(0, N)
        value = function(helper(tl.load(at))) * SCALE + settings.BIAS + settings.nested.outer(tl.load(at))
        tl.store(at, value.to(settings.TYPE) * math.pi)
    return kernel

kernel = make()
"""
SETTINGS = """
import sys
import triton
import triton.language as tl

BIAS = tl.constexpr(3)
TYPE = tl.float16
nested = sys.modules[__name__]

@triton.jit
def inner(x):
    return x * 5

@triton.jit
def outer(x):
    return x * 7

def unused():
    return 11
"""
OWN_BUILTIN = "tl.core.builtin(lambda x, _builder=None, _semantic=None: x)"


@pytest.fixture(autouse=True, scope="module")
def _as_in_a_runner():
    make_job(*compile_call(HOPPER, triton.jit(_idle)))  # as the canary does, which has Triton finish its imports
    front_end_inputs.remember_triton()


def _idle():
    pass


@pytest.fixture
def lower(tmp_path, monkeypatch):
    """Imports the files afresh, with an edit to one, and gives what becomes of the kernel and whether that was kept."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    runs, tritons_own = [], front_end.make_ir
    monkeypatch.setattr(front_end, "make_ir", lambda *args: runs.append(args) or tritons_own(*args))

    def run(store, old="", new="", library=LIBRARY):
        assert old in library + SETTINGS
        for name, text in {"library": library, "settings": SETTINGS}.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        linecache.clearcache()
        source, target, options = compile_call(HOPPER, importlib.import_module("library").kernel, torch.ones(64), 64)
        runs.clear()
        key, job, lowered = make_job(source, target, options, store)
        made = key, job, list(map(tuple, lowered.lines)), front_end.writes_of(lowered), helpers.of(source, "/")
        return made, not runs

    return run


@pytest.mark.parametrize("edit", [("", ""), ("return 11", "return 12")])
def test_it_is_reused_after_no_edit_or_one_elsewhere(lower, edit):
    store = Store()
    first, _ = lower(store)
    assert lower(store, *edit) == (first, True)
    assert len(first[-1]) == 3


@pytest.mark.parametrize(
    "edit",
    [
        ("x * 5", "x * 6"),
        ("x * 7", "x * 8"),
        ("tl.constexpr(2)", "tl.constexpr(2.5)"),
        ("tl.constexpr(3)", "tl.constexpr(4)"),
        ("tl.float16", "tl.bfloat16"),
        ("tl.exp", "tl.log"),
        ("libdevice.tanh", "libdevice.sinh"),
        ("import math", "import types; math = types.ModuleType('math'); math.pi = 3.0"),
        ("@triton.jit\ndef inner", "@triton.jit(debug=True, noinline=False)\n\ndef inner"),
        ("    @triton.jit\n", "    @triton.jit(repr=lambda _: 'renamed')\n"),
    ],
)
def test_an_edit_that_changes_what_it_makes_is_seen(lower, edit):
    store = Store()
    before, _ = lower(store)
    after, _ = lower(store, *edit)
    assert after == lower(Store(), *edit)[0] != before


HEADER = "import types\nimport triton\nimport triton.language as tl\n"
# Each gives its kernel the number 3 by a way that Triton's own key does not follow.
ROUNDABOUT = {
    "an attribute of a function": """
@triton.jit
def holder():
    pass
holder.BIAS = tl.constexpr(3)
@triton.jit
def kernel(pointer, N: tl.constexpr):
    tl.store(pointer, holder.BIAS)
""",
    "an attribute with a name that Triton uses too": """
@triton.jit
def holder():
    pass
holder.version = tl.constexpr(3)
@triton.jit
def kernel(pointer, N: tl.constexpr):
    tl.store(pointer, holder.version)
""",
    "a tuple that is an attribute of a function": """
@triton.jit
def holder():
    pass
holder.BIASES = (tl.constexpr(3),)
@triton.jit
def kernel(pointer, N: tl.constexpr):
    tl.store(pointer, holder.BIASES[0])
""",
    "a global that a variable hides only later": """
limits = types.ModuleType("limits")
limits.of = types.SimpleNamespace(bias=3)
@triton.jit
def kernel(pointer, N: tl.constexpr):
    limits = limits.of.bias
    tl.store(pointer, limits)
""",
    "a function whose name the caller has for a variable": """
limits = types.ModuleType("limits")
limits.of = types.SimpleNamespace(bias=tl.constexpr(3))
@triton.jit
def bias():
    return limits.of.bias
@triton.jit
def helper():
    return bias()
@triton.jit
def kernel(pointer, N: tl.constexpr):
    bias = helper()
    tl.store(pointer, bias)
""",
    "a global and a closure of one name": """
limits = types.ModuleType("limits")
limits.BIAS = tl.constexpr(3)
def make(limits):
    @triton.jit
    def kernel(pointer, N: tl.constexpr):
        tl.store(pointer, limits.BIAS)
    return kernel
kernel = make(types.ModuleType("limits") if triton.__version__.startswith(("3.1.", "3.2.")) else limits)
""",
}


@pytest.mark.parametrize("way", ROUNDABOUT)
def test_an_edit_of_what_a_kernel_reaches_in_a_roundabout_way_is_seen(lower, way):
    store, library = Store(), HEADER + ROUNDABOUT[way]
    edit = ("bias=3", "bias=4") if "bias=3" in library else ("constexpr(3)", "constexpr(4)")
    before, _ = lower(store, library=library)
    assert lower(store, *edit, library)[0] == lower(Store(), *edit, library)[0] != before


@pytest.mark.skipif(not hasattr(triton, "knobs"), reason="this Triton has no knobs")
def test_a_knob_that_is_not_copied_to_its_variable_is_seen(lower, monkeypatch):
    store = Store()
    lower(store)
    monkeypatch.setitem(vars(triton.knobs.language), "fp32_default", "ieee")
    assert not lower(store)[1]


def test_a_patch_from_before_the_suite_is_part_of_the_key(lower, monkeypatch, tmp_path):
    store, path = Store(), tmp_path / "patch.py"
    for text, is_reused in [("lambda: 1", False), ("lambda: 1", True), ("lambda: 2", False)]:
        path.write_text(text)
        with monkeypatch.context() as patch:
            patch.setattr(tl, "added", eval(compile(text, str(path), "eval")), raising=False)
            patch.setattr(front_end_inputs, "_untouched", [])
            patch.setattr(front_end_inputs, "_tritons_names", {})
            patch.setattr(front_end_inputs, "_tritons_files", front_end_inputs._tritons_files.__wrapped__)
            front_end_inputs.remember_triton()
            assert lower(store)[1] == is_reused


@pytest.mark.parametrize(
    "edit",
    [
        ("function = tl.exp", f"function = {OWN_BUILTIN}; function.__module__ = 'triton.language.extra'"),
        ("        tl.store", "        tl.static_print(N)\n        tl.store"),
    ],
)
def test_python_of_the_suites_own_and_printing_run_every_time(lower, edit):
    store = Store()
    lower(store, *edit)
    assert not store


@pytest.mark.parametrize("owner", [tl, tl.tensor, tl.semantic, type(triton.compiler.make_backend(HOPPER))])
@pytest.mark.parametrize("name", ["__doc__", "added"])
def test_nothing_is_reused_or_kept_while_triton_is_patched(lower, monkeypatch, owner, name):
    store = Store()
    lower(store)
    kept = dict(store)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, "patched", raising=False)
        assert not lower(store)[1]
    assert store == kept
    assert lower(store)[1]


@pytest.mark.parametrize("table", ["of a module", "of a class"])
def test_nothing_is_reused_while_one_of_tritons_tables_is_changed(lower, table):
    store = Store()
    lower(store)
    if table == "of a module":
        with mock.patch.dict(sys.modules["triton.runtime.jit"].type_canonicalisation_dict, own="fp32"):
            assert not lower(store)[1]
    else:
        tl.dtype.FP_TYPES.append("own")
        try:
            assert not lower(store)[1]
        finally:
            tl.dtype.FP_TYPES.remove("own")
    assert lower(store)[1]


def test_nothing_is_kept_while_the_front_end_has_a_builtin_of_the_suites(lower, monkeypatch):
    monkeypatch.setitem(CodeGenerator.builtin_namespace, "round", round)
    store = Store()
    lower(store)
    assert not store


@pytest.mark.parametrize("way", ["Python's", "Triton's"])
def test_nothing_is_kept_of_a_kernel_whose_warning_another_has_had(lower, monkeypatch, recwarn, way):
    warn_once = getattr(sys.modules.get("triton._utils"), "warn_once", None)
    if way == "Triton's" and not warn_once:
        pytest.skip("this Triton has no warn_once")
    warn, tritons_own = warn_once if way == "Triton's" else warnings.warn, front_end._lower
    lowered = []
    monkeypatch.setattr(front_end, "_lower", lambda *args: lowered.append(tritons_own(*args)) or lowered[0])
    lower(Store())
    # From here on without the front end, since some Tritons' own changes of the filters make Python forget.
    monkeypatch.setattr(front_end, "_lower", lambda *args: warn("old") or lowered[0])
    warnings.simplefilter("default")
    store = Store()
    for _ in range(2):
        lower(store)
    assert not store


def test_the_answer_to_a_recall_that_was_interrupted_is_not_taken_for_the_next():
    answers = [TimeoutError(), messages.Recalled("first"), messages.Recalled("second")]
    channel = SimpleNamespace(send=lambda _: None, receive=mock.Mock(side_effect=answers))
    host = HostLink(channel, SimpleNamespace(target=HOPPER), "")
    with pytest.raises(TimeoutError):
        host.recall("first")
    assert host.recall("second") == "second"


def test_a_default_with_the_name_of_its_parameter_is_seen(lower):
    store, library = Store(), LIBRARY.replace("shift", "SCALE").replace(")) * SCALE", "))")
    lower(store, library=library)
    with pytest.raises(triton.CompilationError):
        lower(store, "kernel = make()", "kernel = make(); del SCALE", library)


def job_for(warps):
    kernel = sys.modules["library"].kernel
    source, target, options = compile_call(HOPPER, kernel, torch.ones(64), 64, num_warps=warps)
    return make_job(source, target, options)[1]


@pytest.mark.parametrize(
    "edit",
    [("", ""), ("function = tl.exp", f"function = {OWN_BUILTIN}; function.__module__ = 'triton.language.extra'")],
)
def test_a_constant_that_is_changed_between_two_launches_is_seen(lower, edit):
    lower(Store(), *edit)
    before = job_for(warps=2)
    sys.modules["settings"].BIAS = tl.constexpr(4)
    assert job_for(warps=8).sources != before.sources


def test_each_launch_gets_the_front_ends_warning(lower, monkeypatch):
    tritons_own = front_end._lower
    monkeypatch.setattr(front_end, "_lower", lambda *args: warnings.warn("old", stacklevel=1) or tritons_own(*args))
    with pytest.warns(UserWarning, match="old"):
        lower(Store())
    with pytest.warns(UserWarning, match="old"):
        job_for(warps=8)


def test_nothing_is_kept_while_a_test_listens_in_place_of_warn(lower):
    store = Store()
    with mock.patch("warnings.warn"):
        lower(store)
    assert not store


def test_a_front_end_that_warns_does_so_every_time(lower, monkeypatch):
    tritons_own = front_end._lower
    monkeypatch.setattr(front_end, "_lower", lambda *args: warnings.warn("old", stacklevel=1) or tritons_own(*args))
    store = Store()
    for _ in range(2):
        with pytest.warns(UserWarning, match="old"):
            lower(store)
