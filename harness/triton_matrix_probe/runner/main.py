"""A runner: one pytest process for one cell."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import os
import sys

import pytest
from _pytest.config import default_plugins

from triton_matrix_probe import attempt, fake_cuda
from triton_matrix_probe.compiler import front_end_inputs
from triton_matrix_probe.contract import messages, tiers
from triton_matrix_probe.contract.channel import Channel
from triton_matrix_probe.contract.failures import describe
from triton_matrix_probe.contract.host_link import HostLink
from triton_matrix_probe.fake_cuda import driver
from triton_matrix_probe.runner.collection import Collection
from triton_matrix_probe.runner.files import file_guards
from triton_matrix_probe.runner.garbage import FewerCollections
from triton_matrix_probe.runner.processes import child
from triton_matrix_probe.runner.processes.children import Children
from triton_matrix_probe.runner.session import Session
from triton_matrix_probe.runner.takeover import Takeover
from triton_matrix_probe.tiers import canary
from triton_matrix_probe.tiers.executor import BaseExecutor, executor_for


def preload() -> None:
    """Imports, in the zygote, what most runners would."""
    fake_cuda.preload()
    with contextlib.suppress(ImportError):
        importlib.import_module("sympy")  # for torch's rules of shapes
    importlib.import_module(tiers.VIRTUAL.module)
    for plugin in default_plugins:
        importlib.import_module(f"_pytest.{plugin}")


def main(channel: Channel, output: str) -> None:
    orders = channel.receive()
    assert isinstance(orders, messages.Orders)
    host = HostLink(channel, orders, output)
    os.environ.update(orders.variables)
    os.chdir(orders.root)
    faulthandler.enable()
    faulthandler.register(messages.WHERE_ARE_YOU, chain=True)
    attempt.begin(attempt.Attempt(orders.tier, orders.root))

    try:
        executor = _prepared_executor(host)
    except canary.CannotRunError as error:
        host.tell(messages.CannotRun(str(error)))
        return
    child.expect(executor)
    front_end_inputs.remember_triton()

    file_guards.in_runner(orders)
    attempt.begin_afresh()
    os.truncate(output, 0)
    sys.path.insert(0, orders.root)  # as `python -m pytest` does
    options = ["--capture=no", "--tb=short", "--color=no", "-qq", "--continue-on-collection-errors"]
    options += ["--basetemp", os.path.join(orders.scratch, "tmp"), "-o", f"cache_dir={orders.scratch}/cache"]
    children = Children(orders)
    plugins = [FewerCollections(), Takeover(), Collection(executor, children), Session(executor, children)]
    exit_code = pytest.main([*orders.pytest_args, *options], plugins=plugins)
    driver.launcher_builders.shutdown()
    host.tell(messages.PytestEnded(int(exit_code)))


def _prepared_executor(host: HostLink) -> BaseExecutor:
    """An unsupported GPU gets one too, since its tests are still to be listed."""
    try:
        executor = executor_for(host)
        host.tell(executor.stand_ins())
        executor.prepare()
    except canary.UnsupportedError as error:
        host.tell(messages.Unsupported(str(error)))
    except canary.CannotRunError:
        raise
    except Exception as error:
        raise canary.CannotRunError(describe(error)) from error
    return executor
