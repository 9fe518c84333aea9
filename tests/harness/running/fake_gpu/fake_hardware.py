"""The hardware tier with the interpreter as its device. Like a GPU, it reports a fault late, and then for good."""

import os
import time

import torch

from triton_matrix_probe import fake_cuda, interpreter
from triton_matrix_probe.fake_cuda import device, driver
from triton_matrix_probe.tiers import hardware
from triton_matrix_probe.tiers.interpreter import accepted_grid, interpret


class Executor(hardware.Executor):
    faulted = False

    def prepare(self):
        device.pretend(self.orders.target)
        fake_cuda.install()
        driver.install(builds_launchers=False)
        torch.cuda.synchronize = self.synchronize
        torch.cuda.memory_reserved = lambda: 0
        torch.cuda.mem_get_info = lambda: (int(os.environ.get("FREE_GIB", 80)) << 30, 80 << 30)
        super().prepare()

    def synchronize(self):
        if self.faulted:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def execute(self, call):
        self.synchronize()
        try:
            interpret(call, accepted_grid(call))
        except interpreter.DeviceFault:
            self.faulted = True
        except interpreter.CannotInterpret:  # it has seen through a loop that a GPU would never leave
            time.sleep(3600)
