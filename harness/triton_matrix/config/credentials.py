"""Keeps the secrets that URLs carry out of everything that is printed or stored."""

import re

# Up to the last `@` of the authority. People paste passwords unescaped, so one may hold `/` and `@`.
_USER = re.compile(r"(?<=://)(?:[^\s/:@]*:(?!\d+/)\S*|[^\s/]+)@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s#`)]*")
_TOKEN = re.compile(r"(?<=/)(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{16,}(?=/)", re.ASCII)
_WEB_URL = re.compile(r"https?://\S+")


def redact(text: str) -> str:
    """`text` without the user, password and query of any URL in it, and with token-like folders masked.

    >>> redact("cannot fetch https://me:secret@example.org/simple/?key=1")
    'cannot fetch https://example.org/simple/'
    """
    text = _QUERY.sub(r"\1", _USER.sub("", text))
    return _WEB_URL.sub(lambda url: _TOKEN.sub("***", url[0]), text)
