"""Tells the host when Triton's front end is at work, so that one which never ends is not taken for a slow test."""

from __future__ import annotations

import functools
from typing import Any

from triton.compiler.compiler import ASTSource

from triton_matrix_probe.contract import messages
from triton_matrix_probe.contract.digests import digest
from triton_matrix_probe.contract.host_link import HostLink


def install(host: HostLink) -> None:
    make_ir = ASTSource.make_ir

    @functools.wraps(make_ir)
    def timed(source: Any, *args: Any, **kwargs: Any) -> Any:
        host.tell(messages.Lowering(source.name, _key(source)))
        try:
            return make_ir(source, *args, **kwargs)
        finally:
            host.tell(messages.Lowering(""))

    ASTSource.make_ir = timed


def _key(source: Any) -> str:
    globals_used = [(name, repr(value)) for (name, _), (value, _) in source.fn.used_global_vals.items()]
    return digest(source.hash(), repr(source.constants), globals_used)
