"""Keeps credentials out of everything that is printed or stored."""

import base64
import os
import re
from collections.abc import Sequence
from functools import cache
from urllib.parse import quote, unquote

# Up to the last `@` of the authority. People paste passwords unescaped, so one may hold `/` and `@`.
_USER = re.compile(r"(?<=://)(?:[^\s/:@]*:(?!\d+/)\S*|[^\s/]+)@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s#`)]*")
_TOKEN = re.compile(r"(?<=/)(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{16,}(?=/)", re.ASCII)
_WEB_URL = re.compile(r"https?://\S+")

MASK = "***"
# The name of a variable, an option or a field, if its value is a secret. `max_tokens` and `tokenizer` are not such.
_SECRET_WORD = (
    r"(?:(?<!eos.)(?<!bos.)(?<!pad.)(?<!unk.)(?<!per.)token|secret|pass(?:word|wd|phrase)|credentials?"
    r"|(?:api|access|secret|private|license|auth)[_-]?key|(?<=[_-])(?:auth|pass|pat|pwd)|authorization)"
)
_SECRET_NAME = re.compile(rf"[\w.-]*{_SECRET_WORD}", re.IGNORECASE)
# Such a name is a secret's only if its value looks like one.
_DOUBTFUL_NAME = re.compile(rf"(?:.*[_-])?(?:{_SECRET_WORD}|key)(?:[_-].*)?", re.IGNORECASE)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-][\w+/=-]{15,}")
# A switch, a small number, or the path of a file that holds the secret.
_NO_SECRET = re.compile(r"(?i).{0,3}|true|false|none|null|\d{1,5}|~?(/[\w.-]+){2,}")
_WORD = re.compile(r"[A-Za-z][a-z]{0,11}")
# Each is followed by a secret, which is the pattern's group.
_PLACES = (
    re.compile(r"://[^\s/:@'\"]*:(?!\d+/)([^\s'\"]+)@"),
    re.compile(r"://(?=[^\s/:@]*\d)([\w.~%-]{16,}):?@"),
    re.compile(rf"[?&](?:[\w-]{{0,40}}(?:{_SECRET_WORD}|signature)|key|sig)=([^\s&#'\"]{{4,}})", re.IGNORECASE),
    re.compile(r"\b(?:Bearer|Authorization\W{1,4}(?:Basic|[Tt]oken)) +([\w.~+/=-]{12,})"),
    re.compile(
        r"\b(hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|pypi-AgE[\w-]{30,}"
        r"|sk-(?=[\w-]*[A-Z])[\w-]{32,}|xox[abprs]-[\w-]{20,}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{10,}\.eyJ[\w-]+\.[\w-]+)"
    ),
)
# pytest leaves out the middle of a long value.
_ABRIDGED = re.compile(r"(?<![\w-])([\w-]{0,80})\.\.\.([\w-]*)")
# And we cut off a long message, and leave out the middle of a long log.
_AT_A_CUT = re.compile(r"(?<![\w-])[\w-]++(?=\Z|\n\[\.\.\.\]\n)|(?<=\n\[\.\.\.\]\n)[\w-]+")
_SHORTEST_PART = 6

_learnt: set[str] = set()


def redact(text: str) -> str:
    """`text` without the user, password and query of any URL in it, and with token-like folders masked.

    >>> redact("cannot fetch https://me:secret@example.org/simple/?key=1")
    'cannot fetch https://example.org/simple/'
    """
    text = _QUERY.sub(r"\1", _USER.sub("", text))
    return _WEB_URL.sub(lambda url: _TOKEN.sub("***", url[0]), text)


def learn(words: Sequence[str]) -> None:
    """Notes the secrets in a command's arguments, in URLs and in `NAME=value`, to mask them wherever they turn up."""
    _learnt.update(_secrets_in(words))
    _known.cache_clear()


def scrub(text: str) -> str:
    """`text` with the secrets masked that we know by value, and those that show by their shape or place.

    >>> scrub("401 for https://me:hunter2@example.org/simple?page=2&token=abcdef")
    '401 for https://me:***@example.org/simple?page=2&token=***'
    """
    text = scrub_name(text)
    for secret in _known():
        if secret in text:
            text = re.sub(rf"(?<![\w/.]){re.escape(secret)}(?![\w/]|\.\w)", MASK, text)
    for place in _PLACES:
        text = place.sub(_masked, text)
    text = _AT_A_CUT.sub(_without_part, text)
    return _ABRIDGED.sub(_without_parts, text) if "..." in text else text


def scrub_name(text: str) -> str:
    """For a test's id, or code, which must stay apart from others: only what cannot be an ordinary word is masked."""
    for secret in _known():
        if secret in text and not _WORD.fullmatch(secret):
            text = text.replace(secret, MASK)
    return _PLACES[-1].sub(MASK, text)


def scrub_arguments(words: Sequence[str]) -> list[str]:
    """
    >>> scrub_arguments(["--hf-token", "letmein", "--max-tokens=4096", "--password=swordfish"])
    ['--hf-token', '***', '--max-tokens=4096', '--password=***']
    """
    values = _named_values(words)
    return [word.removesuffix(value) + MASK if value else scrub_name(redact(word)) for word, value in values]


@cache
def _known() -> list[str]:
    """The longest first, since one may hold another."""
    secrets = _learnt | _secrets_in([f"{name}={value}" for name, value in os.environ.items()])
    for value in os.environ.values():
        if value.startswith("-") or " -" in value:  # as in PYTEST_ADDOPTS
            secrets |= _secrets_in(value.split())
    spellings = {each for secret in secrets for each in (secret, unquote(secret), quote(secret, safe=""))}
    return sorted(spellings, key=len, reverse=True)


def _secrets_in(words: Sequence[str]) -> set[str]:
    found = {value for _, value in _named_values(words)}
    for word in words:
        found.update(secret for place in _PLACES for secret in place.findall(word))
        if "index" in word.partition("=")[0].lower() and "=" in word:  # some take their token as a folder
            found.update(token for url in _WEB_URL.findall(word) for token in _TOKEN.findall(url))
        for user in _USER.findall(word):
            if ":" in user:  # as an HTTP header has it
                found.add(base64.b64encode(os.fsencode(unquote(user.removesuffix("@")))).decode())
    return {secret for secret in found if not _NO_SECRET.fullmatch(secret)}


def _named_values(words: Sequence[str]) -> list[tuple[str, str]]:
    """Each word, with the end of it that a secret's name comes before, or ""."""
    found = []
    for before, word in zip(["", *words], words, strict=False):
        name, _, value = word.partition("=")
        inner_name, _, inner_value = value.partition("=")  # as in `--override-ini=token=...`
        pairs = [(name, value), (inner_name, inner_value)]
        if before.startswith("-") and "=" not in before and not word.startswith("-"):
            pairs.insert(0, (before, word))
        found.append((word, next((value for name, value in pairs if _is_secret(name, value)), "")))
    return found


def _is_secret(name: str, value: str) -> bool:
    if _SECRET_NAME.fullmatch(name):
        return not _NO_SECRET.fullmatch(value)
    return bool(_DOUBTFUL_NAME.fullmatch(name) and _RANDOM.fullmatch(value))


def _masked(found: re.Match[str]) -> str:
    return found.string[found.start() : found.start(1)] + MASK + found.string[found.end(1) : found.end()]


def _without_part(found: re.Match[str]) -> str:
    return MASK if _is_part(found[0]) else found[0]


def _without_parts(found: re.Match[str]) -> str:
    return "...".join(MASK if _is_part(part) else part for part in found.groups())


def _is_part(text: str) -> bool:
    return len(text) >= _SHORTEST_PART and not _WORD.fullmatch(text) and any(text in each for each in _known())
