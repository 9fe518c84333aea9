"""A kernel's constexprs and launch options."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

Config = Mapping[str, Any]


class SharedConfig(dict[str, Any]):
    """A loaded config. Thousands of kernels share each one, so it is spelt only once."""

    @cached_property
    def text(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in sorted(self.items()))


def config_text(config: Config) -> str:
    """
    >>> config_text({"num_warps": 4, "BLOCK": 64})
    'BLOCK=64, num_warps=4'
    """
    return (config if isinstance(config, SharedConfig) else SharedConfig(config)).text
