"""Decides which of the listeners to a suite's use of files a process gets."""

from __future__ import annotations

import os
from pathlib import Path

from triton_matrix_probe.contract.bounds import Bounds
from triton_matrix_probe.contract.messages import Orders
from triton_matrix_probe.runner.files import loaded_files, private_files, shared_changes, straying
from triton_matrix_probe.tiers import real_timings


def in_runner(orders: Orders) -> None:
    if _has_pretend_timings(orders):
        private_files.create(_private(orders), orders.target.name)
    if orders.bounds:
        straying.watch(Bounds(Path(orders.bounds)), orders.scratch, _private(orders))
    in_child(orders)
    if orders.shared_mark:  # last, so that it sees where the others have put a file
        shared_changes.watch(orders.shared_mark, orders.scratch)


def in_child(orders: Orders) -> None:
    """Starting it has crossed the bounds already."""
    if orders.loaded_files:
        loaded_files.note(orders)
    if _has_pretend_timings(orders):
        private_files.guard(_private(orders), orders.target.name)
        if orders.tier.needs_device:
            real_timings.watch()


def _has_pretend_timings(orders: Orders) -> bool:
    """Even on hardware, an autotuner is led to each config by timings that we make up."""
    return not orders.tier.runs_on_target or orders.each_config


def _private(orders: Orders) -> str:
    return os.path.join(orders.scratch, "private")
