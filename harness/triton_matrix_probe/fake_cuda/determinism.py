"""What torch's CUDA kernels refuse under `torch.use_deterministic_algorithms`, and its CPU kernels do not.

Releases of torch make these deterministic one by one, so none proves a failure.
"""

from __future__ import annotations

import os
from collections.abc import Callable

import torch

from triton_matrix_probe.fake_cuda import cuda
from triton_matrix_probe.fake_cuda.calls import Call
from triton_matrix_probe.unknowns import guesses

_ALWAYS = """put index_reduce avg_pool3d_backward _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward
    adaptive_max_pool2d_backward adaptive_max_pool3d_backward max_pool3d_with_indices_backward
    fractional_max_pool2d_backward fractional_max_pool3d_backward upsample_linear1d_backward
    upsample_bilinear2d_backward upsample_bicubic2d_backward upsample_trilinear3d_backward
    _upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa_backward reflection_pad1d_backward
    reflection_pad2d_backward reflection_pad3d_backward grid_sampler_3d_backward _ctc_loss_backward"""
_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"


def check(call: Call) -> None:
    rule = _RULES.get(call.op.name.rstrip("_"))
    if rule and not torch.is_deterministic_algorithms_warn_only_enabled() and rule(call):
        guesses.note_unproven(f"it asks for deterministic algorithms, and CUDA may have none for {call.op.name}")


def _is_documented(words: str) -> bool:
    """For a limit that only some releases have, and name."""
    return words in (torch.use_deterministic_algorithms.__doc__ or "")


def _lacks_workspace(call: Call) -> bool:
    return _is_documented(_WORKSPACE) and os.environ.get(_WORKSPACE) not in (":4096:8", ":16:8") and not cuda.is_amd()


_RULES: dict[str, Callable[[Call], bool]] = {
    **dict.fromkeys(_ALWAYS.split(), lambda _: True),
    **dict.fromkeys(["mm", "mv", "bmm"], _lacks_workspace),
    **dict.fromkeys(["median", "nanmedian"], lambda call: len(call.args) > 1 and _is_documented("torch.median")),
    "kthvalue": lambda _: _is_documented("kthvalue` with called on a CUDA"),
    "cumsum": lambda call: call.args[0].is_floating_point() and torch.__version__ < "2.6",
    "histc": lambda call: call.args[0].is_floating_point(),
    "bincount": lambda call: len(call.tensors) > 1,
    "scatter_reduce": lambda call: call.args[4] == "prod",
    "nll_loss2d_forward": lambda call: call.args[3] != 0,  # with a reduction
    # cuDNN takes bilinear sampling with zeros around and aligned corners, and does not object.
    "grid_sampler_2d_backward": lambda call: tuple(call.args[3:6]) != (0, 0, True),
}
