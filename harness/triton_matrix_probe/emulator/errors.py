"""The ways in which an emulated launch ends badly."""

from triton_matrix_probe.contract.failures import DeviceFault, NeedsRealGpu, Race

__all__ = ["CannotEmulate", "DeviceFault", "Race"]


class CannotEmulate(NeedsRealGpu):
    """The emulator lacks this, or the PTX ISA leaves it undefined."""
