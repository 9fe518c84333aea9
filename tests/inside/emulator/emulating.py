"""Launches PTX on numpy arrays."""

import numpy as np

from triton_matrix_probe import emulator


def launch(ptx, values, grid=(1, 1, 1), threads=64, **options):
    kernel = emulator.decode(ptx)
    parameters, regions = bytearray(sum(kernel.parameters[-1])), []
    for number, ((offset, size), value) in enumerate(zip(kernel.parameters, values, strict=False)):
        if isinstance(value, np.ndarray):
            regions.append(emulator.Region((1 + number) << 32, value.view(np.uint8), f"array {number}"))
            value = regions[-1].address
        parameters[offset : offset + size] = value.to_bytes(size, "little")
    described = emulator.Launch(grid, (threads, 1, 1), bytes(parameters), **options)
    emulator.run_on_regions(kernel, described, emulator.Regions(regions))
