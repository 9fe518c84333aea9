"""The ways in which an emulated launch ends badly."""

from triton_matrix_probe.contract.failures import DeviceFault, NeedsRealGpu, Race

__all__ = ["CannotEmulate", "DeviceFault", "Disagreement", "OutOfBounds", "Race", "TooManySteps", "Trap"]


class CannotEmulate(NeedsRealGpu):
    """The emulator lacks this, or the PTX ISA leaves it undefined."""


class TooManySteps(CannotEmulate):
    """The launch has taken its `most_steps`."""


class OutOfBounds(DeviceFault):
    """An access outside the memory that the kernel was given, or at a misaligned address."""


class Trap(DeviceFault, RuntimeError):
    """The kernel stopped itself. A suite may expect that, as the `RuntimeError` that a GPU gives it."""


class Disagreement(Race):
    """Warps stored different values in one place. The launch still ran to its end, with the last warp's value."""
