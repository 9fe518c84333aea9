"""The stated rules by which a case is `unsupported`. None looks at Triton's version, so none can hide a regression."""

from kernel_suite import dtypes
from triton_matrix_probe import tiles


def rejection(case, arch, interpreted=False):
    """Why a GPU of this architecture does not run the case, or None."""
    # A CPU checks the values of every format, whichever GPU it pretends to be.
    if not interpreted and not _has_dtype(case.operands, arch):
        return f"{arch} has no {case.operands} matrix instructions"
    if hasattr(case, "warp_tile"):  # only a case given in Composable Kernel's terms answers to its rules
        return tiles.rejection(
            arch, case.dtype, block=case.block, warps=case.warp_layout, warp_tile=case.warp_tile, epilogue="cshuffle"
        )
    return None


def _has_dtype(dtype, arch):
    return dtype.native_on(arch) if isinstance(dtype, dtypes.Dtype) else dtypes.native(dtype, arch) is not None
