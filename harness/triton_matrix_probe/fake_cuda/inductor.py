"""Gives Inductor, the last stage of `torch.compile`, what it asks of a GPU other than through torch and Triton."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt.trace import Step
from triton_matrix_probe.fake_cuda import dynamo, imports, internals, reading, recipes, static_launcher
from triton_matrix_probe.fake_cuda.marks import GPU, mark_of
from triton_matrix_probe.unknowns import guesses

_SETTINGS = {
    # Its own processes would have no GPU, and what they compiled would be no test's.
    "compile_threads": 1,
    "autotune_in_subproc": False,
    "use_fast_triton_launcher": False,  # which is all C++
    # A graph or a choice from a cache would leave kernels uncompiled, and a choice here rests on no real timing.
    "fx_graph_cache": False,
    "fx_graph_remote_cache": False,
    "autotune_local_cache": False,
    "autotune_remote_cache": False,
    "bundled_autotune_remote_cache": False,
}
_OTHER_ATTENTION = "torch.compile may build other kernels for this scaled_dot_product_attention on a real GPU"
_DROPPED = "torch finds no tensor that {} writes, so Inductor leaves its launch out. The kernel may not compile"
_MEGAHERTZ = 1500  # only its estimates of speed use this
_MILLISECONDS = 1.0  # all that it times takes as long, so it picks the first

_dropped: list[str] = []  # why a pass proves nothing of the graph that is being compiled


def install(directory: str) -> None:
    """Whatever Inductor writes goes in `directory`, even if the suite names another."""
    use_directory = functools.partial(_use_directory, directory)
    guards = torch._C._dynamo.guards
    guards._empty_strided_cuda = lambda size, stride, dtype: torch.empty_strided(size, stride, dtype=dtype, device=GPU)
    keep_to_this_process()
    imports.after_import(
        {
            "torch._inductor.runtime.cache_dir_utils": use_directory,
            "torch._inductor.runtime.runtime_utils": use_directory,
            "torch._inductor.runtime.benchmarking": _stop_the_clock,
            "torch._inductor.runtime.triton_heuristics": functools.partial(_adapt_tuner, directory),
            "torch._inductor.async_compile": _watch_cpu_kernels,
            "torch._higher_order_ops.triton_kernel_wrap": _watch_for_dropped_launches,
            "torch._inductor.fx_passes.pad_mm": _keep_the_gpu_for_trials,
            "torch._inductor.compile_fx": _adapt_compiler,
        }
    )


def keep_to_this_process() -> None:
    """Where the GPU is not what this process is told, Inductor must not go by other processes, or by their caches."""
    torch._utils_internal.max_clock_rate = lambda *_: _MEGAHERTZ  # which it would ask nvidia-smi for
    imports.after_import({"torch._inductor.config": _configure})


def _configure(config: Any) -> None:
    for name, value in _SETTINGS.items():
        if hasattr(config, name):
            setattr(config, name, value)
    config.cpp.vec_isa_ok = False  # Finding out starts several Pythons, and the CPU's speed is not under test.


def _use_directory(directory: str, module: Any) -> None:
    def cache_dir() -> str:
        os.makedirs(directory, exist_ok=True)
        return directory

    module.cache_dir = cache_dir
    if hasattr(module, "do_bench_gpu"):  # until Inductor had benchmarkers
        module.do_bench_gpu = _try_once


def _adapt_tuner(directory: str, heuristics: Any) -> None:
    static_launcher.install(directory, heuristics)
    precompile = heuristics.CachingAutotuner.precompile

    @functools.wraps(precompile)
    def precompile_as_one_step(self: Any, *args: Any, **kwargs: Any) -> Any:
        """It has dropped the configs that failed, if it returns."""
        trace = attempt.current().trace
        earlier = set(trace.steps)
        result = precompile(self, *args, **kwargs)
        configs = [key for key in trace.steps if key not in earlier]
        if any(trace.steps[key].blame() for key in configs):
            uses = dict.fromkeys(use for key in configs for use in trace.steps.pop(key).uses)
            trace.keep(Step(tuner=SimpleNamespace(base_fn=self.fn.fn), uses=uses))
        return result

    heuristics.CachingAutotuner.precompile = precompile_as_one_step


def _stop_the_clock(benchmarking: Any) -> None:
    classes: list[Any] = list(filter(inspect.isclass, vars(benchmarking).values()))
    for kind in classes:
        if "benchmark_gpu" in vars(kind):
            kind.benchmark_gpu = lambda self, _callable, *args, **kwargs: _try_once(_callable, **kwargs)


def _keep_the_gpu_for_trials(padding: Any) -> None:
    """To time a matrix product with and without padding, it makes real tensors with all dispatch switched off."""
    padding.no_dispatch = lambda: torch.utils._python_dispatch._disable_current_modes()


def _try_once(candidate: Callable[[], Any], *args: Any, quantiles: Any = None, **options: Any) -> Any:
    """Which compiles and launches it. The interpreter would execute it, only for its results to be thrown away."""
    if attempt.current().tier.compiles:
        candidate()
    return [_MILLISECONDS] if options.get("return_mode") == "all" else _MILLISECONDS


def _adapt_compiler(compile_fx: Any) -> None:
    def cudagraphify(*args: Any, **kwargs: Any) -> NoReturn:
        guesses.give_up("torch.compile would replay CUDA graphs, whose memory pools need a real GPU")

    compile_fx.cudagraphify = cudagraphify
    # A backward graph is compiled when it is first needed, and so not within Dynamo.
    compile_fx.fx_codegen_and_compile = dynamo.unfollowed(_doubting(compile_fx.fx_codegen_and_compile))


def _watch_for_dropped_launches(kernel_wrap: Any) -> None:
    """If Triton's front end refuses a kernel, older torches only log that, and take the kernel to write nothing.

    On a real GPU the test then reads memory that was never written.
    """
    find_written = getattr(kernel_wrap, "identify_mutated_tensors", None)
    if find_written is None or attempt.current().tier.computes_values:
        return

    @functools.wraps(find_written)
    def find_and_note(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        written = find_written(kernel, *args, **kwargs)
        if not written:
            _dropped.append(_DROPPED.format(kernel.fn.__name__))
        return written

    kernel_wrap.identify_mutated_tensors = find_and_note


def _doubting(compile_graph: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(compile_graph)
    def function(module: Any, *args: Any, **kwargs: Any) -> Any:
        doubts: list[Callable[[], None]] = []
        # Torch's C++ code picks the CPU's way to compute attention, and the kernels around it depend on that choice.
        if attempt.current().tier.compiles and any(map(_may_differ_on_a_gpu, module.graph.nodes)):
            doubts.append(functools.partial(guesses.note_refusal, _OTHER_ATTENTION))
            guesses.note_refusal(_OTHER_ATTENTION)
        _dropped.clear()
        graph = compile_graph(module, *args, **kwargs)
        doubts += [functools.partial(guesses.note_unproven, reason) for reason in _dropped]
        if doubts:  # a later test may reuse the graph
            graph.current_callable = functools.partial(_run_in_doubt, graph.current_callable, doubts)
        return graph

    return function


def _run_in_doubt(run: Callable[[Any], Any], doubts: list[Callable[[], None]], inputs: Any) -> Any:
    for note in doubts:
        note()
    return run(inputs)


def _may_differ_on_a_gpu(node: Any) -> bool:
    """Plain attention is one call of a library on any device. Any other may be Triton's work on only one of them."""
    operator, source = (str(node.meta.get(name)) for name in ("original_aten", "source_fn_stack"))
    # Attention in separate steps. Only newer torches give it a softmax of its own.
    if "_safe_softmax" in operator or ("softmax" in operator and "scaled_dot_product_attention" in source):
        return bool(getattr(node.meta.get("val"), "is_cuda", False))
    if "flash_attention_for_cpu.default" not in str(node.target):
        return False
    query, key = (each.meta["val"] for each in node.args[:2])
    width = query.size(-1)
    is_aligned = isinstance(width, int) and width % 8 == 0
    has_grouped_heads = str(query.size(1)) != str(key.size(1))  # comparing symbolic sizes would add a guard
    is_plain = is_aligned and query.dtype != torch.float64 and not has_grouped_heads
    return bool(query.is_cuda) and not (is_plain and node.kwargs.get("attn_mask") is None)


def _watch_cpu_kernels(async_compile: Any) -> None:
    """What is compiled for the CPU is C++, which reads and writes memory without a word to the dispatcher."""
    cache = async_compile.CppPythonBindingsCodeCache
    load = cache.load_pybinding_async.__func__

    def load_watched(cls: type, argtypes: list[str], *args: Any, **kwargs: Any) -> Callable[[], Any]:
        loaded = load(cls, argtypes, *args, **kwargs)
        return lambda: functools.partial(_run_on_cpu, loaded(), argtypes)

    cache.load_pybinding_async = classmethod(load_watched)


def _run_on_cpu(kernel: Callable[..., Any], types: list[str], *arguments: Any) -> Any:
    tensors = [(each, kind) for each, kind in zip(arguments, types) if isinstance(each, internals.Plain)]
    known = all(recipes.materialise(each, reading.STEERING_BUDGET) for each, _ in tensors)
    inexact = any(mark_of(each).inexact for each, _ in tensors)
    for mark in [mark_of(each) for each, kind in tensors if not kind.startswith("const ")]:
        recipes.before_write(mark)
        mark.inexact = inexact
        if not known:
            mark.forget_values()
    return kernel(*arguments) if known else None
