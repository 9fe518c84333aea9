"""A runner: one pytest process for one cell, on a virtual GPU or a real one."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import os
import sys
from typing import Any

import pytest
import torch
from _pytest.config import default_plugins

from triton_matrix_probe import fake_cuda
from triton_matrix_probe.attempt import trace
from triton_matrix_probe.compiler import places
from triton_matrix_probe.contract.channel import Channel
from triton_matrix_probe.contract.failures import describe
from triton_matrix_probe.contract.host_link import Host
from triton_matrix_probe.contract.orders import WHERE_ARE_YOU, Orders
from triton_matrix_probe.contract.records import Gpu
from triton_matrix_probe.fake_cuda import device, driver
from triton_matrix_probe.runner import inputs
from triton_matrix_probe.runner.collection import Collection
from triton_matrix_probe.runner.session import Session
from triton_matrix_probe.runner.takeover import Takeover
from triton_matrix_probe.tiers import autotune, hardware, launches, support


def preload() -> None:
    """Imports what every runner and worker would."""
    fake_cuda.preload()
    for name in ("triton_matrix_probe.compiler.worker", *(f"_pytest.{plugin}" for plugin in default_plugins)):
        importlib.import_module(name)


def main(channel: Channel, output: str) -> None:
    fields = channel.receive()
    orders = Orders(**{**fields, "gpu": Gpu(**fields["gpu"])})
    host = Host(channel, orders, output)
    os.environ.update(orders.variables)
    os.chdir(orders.root)
    places.root = orders.root
    sys.path.insert(0, orders.root)  # as `python -m pytest` does
    faulthandler.enable()
    faulthandler.register(WHERE_ARE_YOU, chain=True)
    if not _prepare_gpu(host):
        return
    inputs.watch(ignoring=orders.scratch, real_gpu=orders.evidence == "hardware")
    trace.begin(trace.Trace())
    os.truncate(output, 0)
    own_options = ["--capture=no", "--tb=short", "--color=no", "-qq", "--continue-on-collection-errors"]
    own_options += ["--basetemp", os.path.join(orders.scratch, "tmp"), "-o", f"cache_dir={orders.scratch}/cache"]
    status = pytest.main([*orders.pytest_args, *own_options], plugins=[Takeover(), Collection(host), Session(host)])
    driver.launcher_builders.shutdown()
    host.tell("ended", status=int(status))


def _prepare_gpu(host: Host) -> bool:
    """Whether there is any point in starting pytest. On an unsupported GPU there is: to list the tests."""
    orders = host.orders
    real = orders.evidence == "hardware"
    device.pretend(orders.gpu)
    interpreter_folder = ""
    if orders.evidence == "interpreted":
        from triton_matrix_probe import interpreter

        interpreter_folder = interpreter.__path__[0]
    host.tell("started", stand_ins=[fake_cuda.__path__[0], interpreter_folder])
    if not real:
        torch.set_num_threads(1)  # the other cores are compiling
    try:
        try:
            if orders.evidence != "interpreted":
                support.check_builds(orders.gpu, real)
        finally:
            if not real and orders.gpu.vendor != "intel":
                fake_cuda.install(executes=orders.evidence == "interpreted")
                with contextlib.suppress(KeyError):  # no back end for this vendor, which is being reported
                    driver.install(host.orders.builds_launchers)
        launches.install(host)
        autotune.install(orders.evidence)
        support.check_compiler(orders.gpu, hardware.run_canary if real else _launch_canary)
    except support.Unsupported as reason:
        host.tell("unfit", status="unsupported", reason=str(reason))
    except Exception as error:
        reason_not_run = str(error) if isinstance(error, support.CannotRun) else describe(error)
        host.tell("unfit", status="not-run", reason=reason_not_run)
        return False
    return True


def _launch_canary(kernel: Any) -> Any:
    return kernel[(1,)](*(torch.zeros(64, device="cuda") for _ in range(2)))
