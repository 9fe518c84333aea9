"""A card under the tiers that need one. Its driver has the card's own limits, and the emulator executes each kernel.

Like a real driver, it loads only machine code for its own architecture. The `ptxas` that comes with Triton is taken to
spoil any kernel named in BAD_PTXAS, unless it did not optimise, and any in SPOILT_BY_FUSING unless it did not fuse.
"""

import functools
import os
from types import SimpleNamespace

import torch
import triton

from triton_matrix_probe import fake_cuda
from triton_matrix_probe.compiler import binaries, sources
from triton_matrix_probe.contract.failures import DeviceFault
from triton_matrix_probe.fake_cuda import cuda, device, driver, driver_calls, inductor, limits, streams
from triton_matrix_probe.tiers import emulator, hardware, other_gpu
from triton_matrix_probe.unknowns import instruments


class Card(hardware.Executor):
    faulted = False

    def plug_in(self):
        card = self.orders.card or self.orders.target
        self.images = {}
        device.pretend(card)
        # A real GPU's events and clocks tell nobody that they were read.
        instruments.install = lambda: None
        streams.timings = SimpleNamespace(note_given=lambda: None)
        fake_cuda.install()
        inductor.install(os.path.join(self.orders.scratch, "inductor"))
        facts = {name: getattr(cuda.Properties(), name) for name in vars(cuda.Properties) if name[0] != "_"}
        members = {name: property(lambda _, value=value: value) for name, value in facts.items()}
        torch.cuda._CudaDeviceProperties = type("_CudaDeviceProperties", (), members)
        cuda._PROPERTIES = torch.cuda._CudaDeviceProperties()
        driver_calls.ANSWERS["cuModuleLoadData"] = functools.partial(self.load_module, driver_calls._load_module)
        for name, answer in driver_calls.ANSWERS.items():
            driver_calls.ANSWERS[name] = functools.partial(self.answer_as, card, answer)
        driver.install(builds_launchers=False)
        torch.cuda.synchronize = self.synchronize
        torch.cuda.memory_reserved = lambda: 0
        torch.cuda.mem_get_info = lambda: (card.memory_bytes, card.memory_bytes)
        self.emulator = emulator.Executor(self.host)

    def answer_as(self, card, answer, *words):
        device.pretend(card)
        try:
            return answer(*words)
        finally:
            device.pretend(self.orders.target)

    def load_module(self, load, out, image, *more):
        cubin = binaries.at_address(image)
        if binaries.capability_of(cubin) != limits.capability():
            raise limits.RefusedError(limits.INVALID_VALUE, f"machine code for sm_{binaries.capability_of(cubin)}")
        load(out, image, *more)
        self.images[next(reversed(driver_calls._functions))] = cubin

    def prepare(self):
        triton.runtime.driver.active.utils.__init__()  # which a real process would make only now
        super().prepare()

    def synchronize(self, device=None):
        if self.faulted:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def execute(self, call):
        self.synchronize()
        driver.run_launcher(call.make, sources.tensors_among(call.arguments), functools.partial(self.emulate, call))

    def emulate(self, call, launch):
        if self.is_spoilt(call.kernel, self.images[id(launch.function)]):
            return
        self.emulator._notes = self.emulator._new_notes()
        try:
            self.emulator._execute(call, launch)
        except DeviceFault:
            self.faulted = True

    def is_spoilt(self, kernel, cubin):
        how = self.orders.reassembly
        if kernel.src.name in os.environ.get("SPOILT_BY_FUSING", "").split():
            return not (how and how.flag)
        is_mended = how and (how.flag == "--opt-level=0" or how.ptxas) and not kernel.handle.kernel.startswith(cubin)
        if kernel.src.name not in os.environ.get("BAD_PTXAS", "").split() or is_mended:
            return False
        if how and not os.path.exists(luck := os.environ["MARK"] + "-luck"):  # not in every process
            os.mkdir(luck)
            return False
        return True


class Executor(other_gpu.Executor, Card):
    def prepare(self):
        self.plug_in()
        super().prepare()
