"""Imports torch and Triton once, and forks the runners and compile workers of one environment.

Every child leads a process group. When the host's end of the control socket closes, however the host ended, all the
groups are killed.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import os
import resource
import select
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import NoReturn

from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.channel import Channel
from triton_matrix_probe.runner import library_warnings

_PR_SET_PDEATHSIG, _PR_SET_THP_DISABLE = 1, 41

# What a child runs, given its channel and the file that it prints to.
Main = Callable[[Channel, str], None]


def serve(control: int) -> NoReturn:
    host = socket.socket(fileno=control)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # compilers abort by the hundred
    roles = _preload()
    host.send(messages.encode(messages.Ready()))
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    children: dict[int, int] = {}  # the host's number for each pid
    try:
        while True:
            readable = select.select([host, signals], [], [])[0]
            if signals in readable:
                signals.recv(4096)
                _reap(children, host)
            if host in readable:
                packet, descriptors, _, _ = socket.recv_fds(host, 1 << 16, 1)
                if not packet:
                    break
                order: messages.Fork = messages.decode(packet)
                if (pid := os.fork()) == 0:
                    signal.set_wakeup_fd(-1)
                    for unused in (host, signals, wakeup):
                        unused.close()
                    if order.role == "runner":  # Huge pages are for compilers. A tensor may be touched here and there.
                        ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
                    _become(roles[order.role], order.output, descriptors[0])
                os.close(descriptors[0])
                children[pid] = order.number
                host.send(messages.encode(messages.Forked(order.number, pid)))
    finally:
        for pid in children:
            _kill_group(pid)
        os._exit(0)


def _preload() -> Mapping[str, Main]:
    """Nothing here may start a thread or touch a GPU: neither survives a fork."""
    gc.disable()
    library_warnings.listen()
    from triton_matrix_probe import spot_checks
    from triton_matrix_probe.compiler import worker
    from triton_matrix_probe.runner import main

    main.preload()
    gc.freeze()  # or the children's collections would copy every page
    gc.enable()
    return {"runner": main.main, "worker": functools.partial(worker.main, spot_checks.do)}


def _reap(children: dict[int, int], host: socket.socket) -> None:
    for pid in list(children):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            _kill_group(pid)
            host.send(messages.encode(messages.Exited(children.pop(pid), os.waitstatus_to_exitcode(status))))


def _kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _become(main: Main, output: str, descriptor: int) -> NoReturn:
    code = 1
    try:
        os.setsid()
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        printed = os.open(output, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.dup2(printed, 1)
        os.dup2(printed, 2)
        os.set_inheritable(descriptor, False)
        main(Channel(socket.socket(fileno=descriptor)), output)
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(code)
