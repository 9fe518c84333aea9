"""The ways in which an interpreted launch ends badly."""

from triton_matrix_probe.contract.failures import DeviceFault, NeedsRealGpu
from triton_matrix_probe.emulator.errors import OutOfBounds

__all__ = ["CannotInterpret", "DeviceAssertion", "DeviceFault", "OutOfBounds"]


class CannotInterpret(NeedsRealGpu):
    """What a GPU would compute here is unknown, so the test has no verdict."""


class DeviceAssertion(DeviceFault):
    """A `tl.device_assert` failed."""
