"""Imports torch and Triton once, and forks the runners and compile workers of one environment.

Every child leads a process group. When the host's end of the control socket closes, however the host ended, all the
groups are killed.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import json
import os
import resource
import select
import signal
import socket
import sys
import traceback
from typing import NoReturn

from triton_matrix_probe.contract.channel import Channel, Message

_PR_SET_PDEATHSIG = 1


def serve(control: int) -> NoReturn:
    host = socket.socket(fileno=control)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # compilers abort by the hundred
    _preload()
    host.send(b'{"ready": true}')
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
                order = json.loads(packet)
                if (pid := os.fork()) == 0:
                    signal.set_wakeup_fd(-1)
                    for unused in (host, signals, wakeup):
                        unused.close()
                    _become(order, descriptors[0])
                os.close(descriptors[0])
                children[pid] = order["number"]
                host.send(json.dumps({"number": order["number"], "pid": pid}).encode())
    finally:
        for pid in children:
            _kill_group(pid)
        os._exit(0)


def _preload() -> None:
    """Nothing here may start a thread or touch a GPU: neither survives a fork."""
    gc.disable()
    from triton_matrix_probe.runner import main

    main.preload()
    gc.freeze()  # or the children's collections would copy every page
    gc.enable()


def _reap(children: dict[int, int], host: socket.socket) -> None:
    for pid in list(children):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            _kill_group(pid)
            host.send(json.dumps({"number": children.pop(pid), "code": os.waitstatus_to_exitcode(status)}).encode())


def _kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _become(order: Message, descriptor: int) -> NoReturn:
    code = 1
    try:
        os.setsid()
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        output = os.open(order["output"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.set_inheritable(descriptor, False)
        channel = Channel(socket.socket(fileno=descriptor))
        importlib.import_module(
            "triton_matrix_probe." + {"runner": "runner.main", "worker": "compiler.worker"}[order["role"]]
        ).main(channel, order["output"])
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(code)
