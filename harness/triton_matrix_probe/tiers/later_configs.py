"""Which of an autotuner's configs a virtual GPU can judge without running `ptxas`."""

from __future__ import annotations

from triton_matrix_probe import attempt
from triton_matrix_probe.compiler import errors
from triton_matrix_probe.compiler.pending_kernel import PendingKernel
from triton_matrix_probe.tiers import autotune, launching


def can_stop_at_ptx(kernel: PendingKernel) -> bool:
    """An autotuner that drops what `ptxas` refuses needs only one config that it accepts. `Step` finds that one."""
    trace, options = attempt.current().trace, kernel.options
    step = trace.step_tuning(kernel)
    if step is None or id(trace.trying) not in step.later_configs:
        return False
    if kernel.target.backend != "cuda" or not errors.AUTOTUNER_DROPS_WHAT_PTXAS_REFUSES:
        return False
    if launching.has_hooks() or not autotune.only_triton_sees_errors(step.tuner) or autotune.has_own_benchmark(step):
        return False
    # With these, the device may refuse a launch for the registers that it takes, and no autotuner catches that.
    return not (options.maxnreg or options.num_ctas > 1 or getattr(options, "launch_cooperative_grid", False))
