"""The pytest plugin of the hand-made setup that `matrix.py` is measured against.

Triton compiles each launch itself, in the test's process, into its own cache. It borrows the probe's driver library and
virtual tensors, which no hand-made setup would have, so that both sides do the same host work and reach the same
launches.
"""

import json
import os
from typing import Any


def pytest_load_initial_conftests() -> None:
    import torch
    from triton.runtime import JITFunction, autotuner

    from triton_matrix_probe import attempt, fake_cuda
    from triton_matrix_probe.contract import tiers
    from triton_matrix_probe.contract.records import Gpu
    from triton_matrix_probe.fake_cuda import device, driver

    device.pretend(Gpu(**json.loads(os.environ["BY_HAND_GPU"])))
    attempt.begin(attempt.Attempt(tiers.VIRTUAL, os.getcwd()))
    fake_cuda.install()
    driver.install(builds_launchers=False)

    def launch_once(launch: Any, **_: Any) -> list[float]:
        launch()
        return [0.0] * 3

    def run_all_configs(self: Any, *args: Any, run: Any = autotuner.Autotuner.run, **kwargs: Any) -> Any:
        self.do_bench, self.use_cuda_graph, self.cache_results = launch_once, False, False
        self.cache.clear()
        return run(self, *args, **kwargs)

    def run_and_forget_values(self: Any, *args: Any, run: Any = JITFunction.run, **kwargs: Any) -> Any:
        plain = {name: fake_cuda.kernel_argument(value, False) for name, value in kwargs.items()}
        values = [fake_cuda.kernel_argument(value, False) for value in args]
        kernels = []
        driver.run_launcher(lambda: kernels.append(run(self, *values, **plain)), tensors=())
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]
        fake_cuda.launched([tensor for tensor in tensors if tensor.is_floating_point()], anywhere=False)
        return kernels[0]

    autotuner.do_bench, autotuner.Autotuner.run = launch_once, run_all_configs
    JITFunction.run = run_and_forget_values


def pytest_runtest_logstart(nodeid: str) -> None:
    from triton_matrix_probe import attempt, fake_cuda

    attempt.begin_afresh()
    fake_cuda.start_afresh(nodeid)
