"""The ways in which an interpreted launch ends badly."""


class CannotInterpret(Exception):
    """What a GPU would compute here is unknown, so the test has no verdict."""


class DeviceFault(Exception):
    """The kernel did something that is an error on a GPU."""


class OutOfBounds(DeviceFault):
    """An access outside the memory that the kernel was given, or at a misaligned address."""


class DeviceAssertion(DeviceFault):
    """A `tl.device_assert` failed."""
