"""The ways in which an interpreted launch ends badly."""

from triton_matrix_probe.contract.failures import DeviceFault, NeedsRealGpu

__all__ = ["CannotInterpret", "DeviceAssertion", "DeviceFault", "OutOfBounds"]


class CannotInterpret(NeedsRealGpu):
    """What a GPU would compute here is unknown, so the test has no verdict."""


class OutOfBounds(DeviceFault):
    """An access outside the memory that the kernel was given, or at a misaligned address."""


class DeviceAssertion(DeviceFault):
    """A `tl.device_assert` failed."""
