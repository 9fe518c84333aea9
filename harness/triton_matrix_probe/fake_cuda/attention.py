"""Which of CUDA's fused attention kernels would take a call, when a suite has forbidden the plain way.

The CPU has none of them, so the plain way stays allowed underneath.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from triton_matrix_probe import attempt
from triton_matrix_probe.fake_cuda import cuda, internals
from triton_matrix_probe.fake_cuda.marks import mark_of
from triton_matrix_probe.unknowns import guesses

OPERATOR = torch.ops.aten.scaled_dot_product_attention.default

_HALVES = (torch.float16, torch.bfloat16)
_WIDEST_HEAD = 128  # that all of them take on every GPU
_WIDEST_HEAD_WITHOUT_CUDNN = 192

_stop_watching: list[Callable[[], None]] = []  # not empty while the plain way is forbidden

_ONE_DERIVATIVE = "it may need a second or a forward derivative of attention, which the kernels that it allows lack"
_COMPILED = "it compiles with some attention kernels forbidden, which only a real GPU can judge"


class _Compile:
    has_forbidden = False  # the plain way, at any time since Dynamo began its latest


@dataclass(frozen=True)
class _Arguments:
    query: Any
    key: Any
    value: Any
    attn_mask: Any = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False


def run(args: Any, kwargs: dict[str, Any]) -> Any:
    if not _stop_watching or internals.is_tracing():
        return internals.decompose(OPERATOR, args, kwargs)
    given = _Arguments(*args, **kwargs)
    if mark_of(given.query).gpu:
        candidates = dict(_candidates(given))
    else:
        candidates = {"flash": torch.backends.cuda.flash_sdp_enabled()}  # the only other one for a CPU
    if not candidates:
        warnings.warn("No allowed kernel for attention takes these arguments.", UserWarning, stacklevel=2)
        raise RuntimeError("No available kernel. Aborting execution.")
    if not any(candidates.values()):
        guesses.note_unproven("the attention kernels that it allows are not known to take these arguments on this GPU")
        return internals.decompose(OPERATOR, args, kwargs)
    result = _laid_out(internals.decompose(OPERATOR, args, kwargs), given.query, kernel=next(iter(candidates)))
    if internals.differentiates_forwards():
        guesses.note_unproven(_ONE_DERIVATIVE)
    if result.grad_fn:
        result.grad_fn.register_prehook(_doubt_second_derivative)
    return result


def _laid_out(result: Any, query: Any, kernel: str) -> Any:
    """The efficient kernel keeps the heads of each position together. The others follow the query."""
    if result.dim() != 4 or result.is_nested:
        return result
    if kernel == "efficient" or query.stride(1) < query.stride(2):
        return result.transpose(1, 2).contiguous().transpose(1, 2)
    return result


def _doubt_second_derivative(gradients: Any) -> None:
    if torch.is_grad_enabled():
        guesses.note_unproven(_ONE_DERIVATIVE)


def note_weights(route: Callable[..., Any], op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Only the plain way calls this softmax. A CPU takes that way for more arguments than a GPU, such as dropout."""
    weights, allowed = route(op, args, kwargs), torch.backends.cuda
    may_fuse = allowed.flash_sdp_enabled() or allowed.mem_efficient_sdp_enabled() or allowed.cudnn_sdp_enabled()
    if may_fuse and mark_of(weights).gpu and weights.dim() == 4 and weights.dtype != torch.float64:
        mark_of(weights).attention_derivatives = 0
        if internals.differentiates_forwards():
            guesses.note_unproven(_ONE_DERIVATIVE)
    return weights


def note_derivative(route: Callable[..., Any], op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A second derivative comes back to the weights, after a pass that made a graph."""
    mark = mark_of(args[1])
    if mark.attention_derivatives:
        guesses.note_unproven(_ONE_DERIVATIVE)
    elif mark.attention_derivatives == 0 and torch.is_grad_enabled():
        mark.attention_derivatives = 1
    return route(op, args, kwargs)


def _candidates(given: _Arguments) -> Iterator[tuple[str, bool]]:
    """Each allowed kernel that may take the call, and whether it does in every release of torch."""
    allowed, dtype, mask = torch.backends.cuda, given.query.dtype, given.attn_mask
    is_amd, major = cuda.is_amd(), cuda.capability()[0]
    is_usual = (major == 9 if is_amd else major >= 8) and _has_usual_layout(given)
    same_heads = is_usual and given.query.size(1) == given.key.size(1)
    is_ordinary = is_usual and dtype in _HALVES and (same_heads or (given.enable_gqa and not is_amd))
    is_wide = dtype in (torch.float32, torch.float64)
    if allowed.flash_sdp_enabled() and not is_wide and mask is None and major >= 8:
        yield "flash", is_ordinary and not (given.is_causal and given.query.size(2) != given.key.size(2))
    if allowed.mem_efficient_sdp_enabled() and dtype != torch.float64:
        takes_mask = mask is None or (mask.stride()[-1:] == (1,) and mask.dtype in (torch.bool, dtype))
        yield "efficient", same_heads and takes_mask
    if allowed.cudnn_sdp_enabled() and not is_wide and not is_amd:
        is_plain = is_ordinary and mask is None and not given.dropout_p and given.query.size(3) <= _WIDEST_HEAD
        yield "cudnn", is_plain and min(given.query.size(2), given.key.size(2)) > 1


def _has_usual_layout(given: _Arguments) -> bool:
    query, key, value = tensors = given.query, given.key, given.value
    if not all(not each.is_nested and each.dim() == 4 and each.numel() and each.stride(3) == 1 for each in tensors):
        return False
    batch, _, _, width = query.shape
    agree = key.shape == value.shape and (key.size(0), key.size(3)) == (batch, width)
    is_aligned = all(step % 8 == 0 for each in tensors for step in (*each.stride()[:3], each.storage_offset()))
    return bool(agree and is_aligned and width % 8 == 0 and width <= _WIDEST_HEAD_WITHOUT_CUDNN)


def _allow_plain_way(allowed: bool) -> None:
    if allowed and _stop_watching:
        _stop_watching.pop()()
    elif not allowed and not _stop_watching:
        _stop_watching.append(internals.take_over_composite(OPERATOR, run))
        _Compile.has_forbidden = True


def doubting_compiles(compile_frame: Callable[..., Any]) -> Callable[..., Any]:
    """A tracer takes attention apart the plain way, unseen by `run`."""

    @functools.wraps(compile_frame)
    def function(*args: Any, **kwargs: Any) -> Any:
        _Compile.has_forbidden = bool(_stop_watching)
        try:
            return compile_frame(*args, **kwargs)
        finally:
            if _Compile.has_forbidden:
                guesses.note_unproven(_COMPILED)

    return function


def doubting_graphs(compile_graph: Callable[..., Any]) -> Callable[..., Any]:
    """A later test may reuse the graph."""

    @functools.wraps(compile_graph)
    def function(*args: Any, **kwargs: Any) -> Any:
        has_forbidden = _Compile.has_forbidden
        graph = compile_graph(*args, **kwargs)

        def run_in_doubt(*inputs: Any) -> Any:
            guesses.note_unproven(_COMPILED)
            return graph(*inputs)

        return run_in_doubt if has_forbidden else graph

    return function


def _doubting_questions(can_use: Callable[..., bool]) -> Callable[..., bool]:
    """Torch says no for the CPU's tensors. Whoever asked then needs the plain way, or fails for want of it."""

    @functools.wraps(can_use)
    def function(parameters: Any, *args: Any, **kwargs: Any) -> bool:
        if not internals.is_tracing() and parameters.query.is_cuda:
            reason = "it asks whether an attention kernel takes its arguments, which only a real GPU can tell"
            attempt.current().guess_log.unreliable = reason
            if _stop_watching:
                guesses.note_refusal(reason)
        return can_use(parameters, *args, **kwargs)

    return function


def install() -> None:
    internals.wrap_attention_questions(_doubting_questions)
    internals.replace_plain_attention_switch(_allow_plain_way, lambda: not _stop_watching)
