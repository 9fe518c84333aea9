"""Counts and lists in English."""

from collections.abc import Sequence


def counted(number: int, noun: str, plural: str = "") -> str:
    """
    >>> counted(1, "test"), counted(1200, "test")
    ('1 test', '1,200 tests')
    """
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"


def listed(words: Sequence[str], last: str = "and", most: int | None = None) -> str:
    """
    >>> listed(["a", "b", "c"]), listed(["a", "b", "c", "d"], most=2)
    ('a, b and c', 'a, b and 2 more')
    """
    if most is not None and len(words) > most + 1:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def with_article(name: str) -> str:
    """For a GPU's id, whose letters are spoken one by one.

    >>> with_article("h100"), with_article("t4")
    ('an h100', 'a t4')
    """
    return f"an {name}" if name.startswith(tuple("aefhilmnorsx")) else f"a {name}"


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."
