"""Markers, the choice of group and sample, and the rules that make a case `unsupported`."""

import os
import random
import re

import pytest
from kernel_suite import cases, dtypes, rules
from kernel_suite.config import ConfigError


def pytest_addoption(parser):
    group = parser.getgroup("kernel suite")
    group.addoption("--sample", type=float, default=1.0, metavar="SHARE", help="run about this share of the cases")
    group.addoption("--sample-seed", type=int, default=0, metavar="N", help="which sample to take")


def pytest_configure(config):
    if not 0 < config.getoption("--sample", 1.0) <= 1:
        raise pytest.UsageError("--sample takes a share above 0 and at most 1, such as 0.05")
    try:
        for name in cases.FAMILIES:
            cases.load(name)
    except ConfigError as error:
        raise pytest.UsageError(str(error)) from None

    markers = dict.fromkeys(cases.GROUPS, "group")
    markers.update(dict.fromkeys(["canaries", *(family.marker for family in cases.FAMILIES.values())], "family"))
    markers.update({name: "operand type" for dtype in dtypes.table().values() for name in (dtype.name, dtype.kind)})
    for name, meaning in markers.items():
        config.addinivalue_line("markers", f"{name}: {meaning} in the kernel suite")


def pytest_collection_modifyitems(config, items):
    share, seed = config.getoption("--sample", 1.0), config.getoption("--sample-seed", 0)
    wants_large = re.search(r"\blarge\b", config.getoption("markexpr"))
    named = {argument.rpartition("::")[2] for argument in config.args}

    def selected(item):
        if item.name in named:
            return True
        if item.get_closest_marker("large") and not wants_large:
            return False
        # Drawn for each case alone, so that a sample is the same however the files are split among processes.
        return share == 1 or random.Random(f"{seed} {item.name}").random() < share

    kept, dropped = [], []
    for item in items:
        (kept if selected(item) else dropped).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)


def pytest_sessionfinish(session, exitstatus):
    """Under plain pytest, a selection that was skipped whole is not green. The matrix has its own exit code for it."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if "TRITON_MATRIX_EVIDENCE" in os.environ or exitstatus != pytest.ExitCode.OK or reporter is None:
        return
    if "skipped" in reporter.stats and "passed" not in reporter.stats:
        session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED


@pytest.fixture
def case(request):
    from kernel_suite import gpu  # needs Triton, which `--help` and a bad config's message should not

    reason = rules.rejection(request.param, gpu.architecture(), gpu.interpreted())
    if reason:
        gpu.unsupported(reason)
    return request.param


@pytest.fixture
def generator():
    import torch

    return torch.Generator().manual_seed(0)
