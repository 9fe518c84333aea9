"""Fetches other people's Triton libraries and runs their tests, unedited.

python downstream/run.py [LIBRARY...] [--sample] [--out DIR] [-- FLAGS OF triton-matrix run]
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_matrix.config import cache, suggest, user_text
from triton_matrix.config.errors import UsageError

RECIPES = Path(__file__).with_name("recipes")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    name: str
    source: str  # a git repository
    commit: str
    tests: Sequence[str]
    sample: Sequence[str] = ()  # node ids that a real GPU runs in a few minutes, for compare.py
    requirements: Sequence[str] = ()
    pytest_args: Sequence[str] = ()
    only: Sequence[str] = (".",)  # the paths to check out


def load(library: str) -> Recipe:
    """By its name in recipes/, or from a file of the same form."""
    path = Path(library) if library.endswith(".toml") else RECIPES / f"{library}.toml"
    if not path.is_file():
        raise suggest.unknown("library", library, _libraries())
    try:
        return Recipe(
            name=path.stem, **{key.replace("-", "_"): value for key, value in user_text.read_toml(path).items()}
        )
    except TypeError as error:
        raise UsageError(f"{path} is not a recipe: {error}") from error


def _libraries() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.toml"))


def checkout(recipe: Recipe) -> Path:
    folder = cache.directory() / "downstream" / f"{recipe.name}-{recipe.commit[:12]}"
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Moved into place only when whole, so that an interrupted fetch is tried again.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        partial = Path(scratch, "checkout")
        partial.mkdir()
        for command in (
            ["init", "--quiet"],
            ["fetch", "--quiet", "--depth=1", "--", recipe.source, recipe.commit],
            ["reset", "--quiet", "--soft", "FETCH_HEAD"],
            ["checkout", "--quiet", "HEAD", "--", *recipe.only],
        ):
            done = subprocess.run(["git", *command], cwd=partial, capture_output=True, text=True)
            if done.returncode:
                reason = done.stderr.strip().partition("\n")[0]
                raise UsageError(f"cannot fetch {recipe.commit} from {recipe.source}: {reason}")
        partial.rename(folder)
    return folder


def run(recipe: Recipe, sample: bool, out: Path, flags: Sequence[str]) -> int:
    ours, for_pytest = _split(flags)
    command = [
        str(Path(sys.executable).with_name("triton-matrix")),
        "run",
        *(recipe.sample if sample else recipe.tests),
    ]
    command += [f"--with={each}" for each in recipe.requirements]
    command += [f"--out={out.resolve() / recipe.name}", *ours, "--", *recipe.pytest_args, *for_pytest]
    return subprocess.run(command, cwd=checkout(recipe)).returncode


def _split(words: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """The words before the first `--`, and those after it."""
    at = words.index("--") if "--" in words else len(words)
    return words[:at], words[at + 1 :]


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("libraries", nargs="*", help=f"{', '.join(_libraries())} (the default), or a recipe's file")
    parser.add_argument("--sample", action="store_true", help="only the tests chosen for comparing with hardware")
    parser.add_argument("--out", type=Path, default=Path("matrix-results"), help="each library gets a folder in it")
    own, flags = _split(argv)
    options = parser.parse_args(own)
    try:
        recipes = [load(each) for each in options.libraries or _libraries()]
        codes = {run(recipe, options.sample, options.out, flags) for recipe in recipes}
    except UsageError as error:
        parser.exit(2, f"error: {error}\n")
    return min(codes - {0}, default=0)  # a failure outranks an incomplete run


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
