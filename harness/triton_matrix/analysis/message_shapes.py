"""Takes out of a failure's message whatever differs between two sightings of one fault."""

import re
from functools import cache

_ASSERTION = re.compile(r"Assertion [`'](?P<condition>.*)' failed")
_ASSERTION_TEXT = re.compile(r'&& "(?P<text>[^"]+)"\)*$')
_SOURCE_PREFIX = re.compile(r"^(loc\(.*?\)+|\S+:\d+:\d+): (?=error: )")
_PATH = re.compile(r"(?<![\w.>:/])(?:~|\.{0,2})(?:/[\w.+@~-]+){2,}/?")
_ADDRESS = re.compile(r"\b0x[0-9a-f]{8,}\b")

# An exception that only carries another, whose type follows it.
_CARRIER = re.compile(r"^(?:[\w.]+: )*?(?:backend='\w+' raised: |[\w.]+: )(?=[\w.]*(?:Error|Exception): \S)")
_REPR = re.compile(r"""^(?:\w+: )?(\w*(?:Error|Exception))\((["'])(.*?)(?:\2\))?$""")
_PYTEST_MARGIN = re.compile(r"^E\s+", re.MULTILINE)
_EXCEPTION_LINE = re.compile(r"^[\w.]*(?:Error|Exception)(?:: |\().+", re.MULTILINE)

_VARYING = [
    (re.compile(r"\b0x[0-9a-fA-F]+\b|\b(?=[a-f]*\d)[0-9a-f]{12,}\b"), "N"),
    (_PATH, "PATH"),
    (re.compile(r"(?<![\w.])-?\d+(?:\.\d+)*(?:e[-+]?\d+)?(?![\w])"), "N"),
    (re.compile(r"\b(?:\d+x)+(?=\w)"), "Nx"),  # the shapes in MLIR's types
    (re.compile(r"\bN(?:, ?N)+\b"), "N"),
    (re.compile(r"\s+"), " "),
]


@cache
def headline(message: str) -> str:
    """The part of a message that a user would search for.

    >>> headline('''python: /src/Allocation.cpp:47: f(): Assertion `!mma && "only on Ampere"' failed.''')
    'only on Ampere'
    >>> headline("python: /src/Layout.cpp:526: g(int): Assertion `size() == total' failed.")
    "Assertion `size() == total' failed"
    """
    if assertion := _ASSERTION.search(message):
        text = _ASSERTION_TEXT.search(assertion["condition"])
        return text["text"] if text else assertion[0]
    return _SOURCE_PREFIX.sub("", " ".join(message.split()))


@cache
def what_is_wrong(message: str, log: str) -> str:
    """The headline to show. A message that only announces another error gives way to that error.

    >>> log = "E   BackendCompilerFailed: backend='inductor' raised:\\nE   ImportError: no triton_key\\n"
    >>> what_is_wrong("BackendCompilerFailed: backend='inductor' raised:", log)
    'ImportError: no triton_key'
    >>> what_is_wrong("InductorError: LoweringException: KeyError: 'x'", "")
    "KeyError: 'x'"
    >>> what_is_wrong("NameError('N is not defined')", "")
    'NameError: N is not defined'
    """
    text = headline(message)
    if text.endswith(":"):
        text = headline(_announced(text, _PYTEST_MARGIN.sub("", log))) or text
    while carrier := _CARRIER.match(text):
        text = text[carrier.end() :]
    return _REPR.sub(r"\1: \3", text)


def _announced(opening: str, log: str) -> str:
    """The first exception that `log` names after `opening`, or failing that the next line."""
    # The log has the exception's type with its module, and the message without.
    _, found, rest = log.rpartition(opening.partition(": ")[2] or opening)
    lines = [line for line in map(str.strip, rest.splitlines()) if line and not line.endswith(":")] if found else []
    if exception := _EXCEPTION_LINE.search("\n".join(lines)):
        return exception[0]
    return f"{opening} {lines[0]}" if lines else ""


@cache
def portable(text: str) -> str:
    """`text` without the addresses and folders of one run on one machine.

    >>> portable("<function f at 0x7f29afac1ee0> in /home/me/ops/k.py:3 and /tmp/tmpx1.ptx")
    '<function f at 0x...> in k.py:3 and ...'
    """
    text = _ADDRESS.sub("0x...", text)
    return _PATH.sub(lambda path: path[0].rpartition("/")[2] if path[0].endswith(".py") else "...", text)


@cache
def shape(message: str) -> str:
    """The headline without its paths, addresses and numbers. The shape of a shape is itself.

    >>> shape("out of resource: shared memory, Required: 131072, Hardware limit: 101376 on sm_89")
    'out of resource: shared memory, Required: N, Hardware limit: N on sm_89'
    """
    text = headline(message)
    for pattern, replacement in _VARYING:
        text = pattern.sub(replacement, text)
    return text
