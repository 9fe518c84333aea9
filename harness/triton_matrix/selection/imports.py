"""Which of a repository's files a test file can reach. It errs toward too many.

Sources are scanned and not parsed, which is many times faster, and also finds the imports of scripts held in strings.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

_FROM = re.compile(r"from\b\s*(\.*)\s*([\w.]*)\s*\bimport\b[ \t]*(\((?:#.*+|[^)#])*+\)|[^;\n]*)")
_IMPORT = re.compile(r"import[ \t]+([\w., \t]+)")
# Plugins, lazy exports, patch targets and scripts are named in strings.
_NAMED = re.compile(r"""["'](?:[^\s"']*/(?=\w+\.py["']))?\.*([A-Za-z_][\w.]*)(?::\w+)?(?=["'])""")
# Unless its argument is spelled out, such a call could load any code. So could a child process.
_LOADER = re.compile(
    r"""(?:import_module|__import__|importorskip)\((?!\s*["'][\w.]+["']\s*[,)])"""
    r"|run_module|run_path|\bexec\(|spec_from_file_location|SourceFileLoader|walk_packages|iter_modules|sys\.executable"
    r"|\bsubprocess\b|\bos\.(?:system|popen|spawn|exec)"
)
# Such code may come upon a file that it does not name, and the second kind may read one whose name it is given.
_LISTER = re.compile(r"\b(?:[ir]?glob|listdir|scandir|iterdir|walk)\s*\(")
_READER = re.compile(r"open\s*\(|read_text|read_bytes|linecache|fileinput|doctest|subprocess|os\.system|\.(?:md|rst)\b")

PYTEST_SETTINGS = ("pyproject.toml", "pytest.toml", "pytest.ini", "setup.cfg", "tox.ini")


def read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""


class Imports:
    def __init__(self, files: Iterable[Path]) -> None:
        self._files = set(files)
        # Any folder may be on the path, so a file goes by every tail of its own.
        self._by_name: defaultdict[str, list[Path]] = defaultdict(list)
        for file in self._files:
            parts = file.parent.parts if file.stem == "__init__" else (*file.parent.parts, file.stem)
            for start in range(1, len(parts)):
                self._by_name[".".join(parts[start:])].append(file)
        self._direct = cache(self._direct_from)
        self._files_above = cache(self._find_in_and_above)
        self.may_load_anything = cache(lambda file: bool(_LOADER.search(_text(file))))
        self.lists_folders = cache(lambda file: bool(_LISTER.search(_text(file))))
        self.reads_files = cache(lambda file: bool(_READER.search(_text(file))) or self.lists_folders(file))

    def reached(self, test_file: Path, most_steps: int | None = None) -> dict[Path, int]:
        """The files that running `test_file` may load, each with the number of imports that lead to it."""
        folder = test_file.parent
        loaded_by_pytest = self._files_above(folder, "conftest.py") | self._files_above(folder, "__init__.py")
        steps = dict.fromkeys(loaded_by_pytest, 1) | {test_file: 0}
        waiting = sorted(steps, key=steps.__getitem__)
        for file in waiting:  # grows as imports are found
            if steps[file] != most_steps:
                new = self._direct(file).difference(steps)
                steps.update(dict.fromkeys(new, steps[file] + 1))
                waiting += new
        return steps

    def _direct_from(self, file: Path) -> set[Path]:
        names = {each for name in set(module_names(file)) for each in _with_packages(name)}
        found = {module for name in names for module in self._by_name.get(name, ())}
        packages = {init for module in found for init in self._files_above(module.parent, "__init__.py")}
        return found | packages | {file.resolve()}  # the last is for a file that is a link

    def _find_in_and_above(self, folder: Path, name: str) -> set[Path]:
        return {each / name for each in (folder, *folder.parents)} & self._files


def _with_packages(name: str) -> list[str]:
    """Importing `a.b.c` also imports `a` and `a.b`."""
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def module_names(file: Path) -> Iterator[str]:
    """Every name that may be of a module that `file` loads. A relative import's is spelled from the root folder."""
    text = _text(file)
    for dots, module, names in _FROM.findall(text):
        package = file.parts[1 : len(file.parts) - len(dots)] if dots else ()
        whole = ".".join(filter(None, [*package, module]))
        yield whole
        yield from (f"{whole}.{name}" for name in re.findall(r"\w+", names))
    for names in _IMPORT.findall(_FROM.sub("", text)):
        yield from re.findall(r"[\w.]+", names)
    yield from _NAMED.findall(text)


def _text(file: Path) -> str:
    return re.sub(r"\\\r?\n", " ", read(file).decode(errors="replace"))
