"""What the front end made of a kernel is reused only if running it again would make the same."""

import importlib
import linecache
import sys
import warnings

import pytest
import torch
import triton
import triton.language as tl
from launching import HOPPER, Store, compile_call, make_job

from triton_matrix_probe.compiler import front_end, front_end_inputs, helpers

LIBRARY = """
import math
import triton
import triton.language as tl
import settings
from settings import inner

SCALE = tl.constexpr(2)
function = tl.exp
value = object()  # a variable of the kernel has this name too

@triton.jit
def helper(x, shift=SCALE):
    return inner(x) + shift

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

    def run(store, old="", new=""):
        assert old in LIBRARY + SETTINGS
        for name, text in {"library": LIBRARY, "settings": SETTINGS}.items():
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


@pytest.mark.parametrize("owner", [tl, tl.tensor, tl.semantic])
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


def test_a_front_end_that_warns_does_so_every_time(lower, monkeypatch):
    tritons_own = front_end._lower
    monkeypatch.setattr(front_end, "_lower", lambda *args: warnings.warn("old", stacklevel=1) or tritons_own(*args))
    store = Store()
    for _ in range(2):
        with pytest.warns(UserWarning, match="old"):
            lower(store)
