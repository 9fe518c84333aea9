"""Draws a recipe's sample from a suite's node ids, so that no outcome has a say in it.

pytest --collect-only -q | python downstream/draw.py COUNT

Test functions are shuffled, and each gives one case at random. If there are fewer than COUNT, they take turns.
"""

import argparse
import itertools
import json
import random
import sys
from collections.abc import Iterable, Sequence

SEED = 0


def draw(tests: Iterable[str], count: int) -> list[str]:
    cases_by_function: dict[str, list[str]] = {}
    for test in sorted(set(tests)):
        cases_by_function.setdefault(test.partition("[")[0], []).append(test)
    functions = list(cases_by_function.values())
    chance = random.Random(SEED)
    chance.shuffle(functions)
    for cases in functions:
        chance.shuffle(cases)
    in_turns = [test for turn in itertools.zip_longest(*functions) for test in turn if test]
    return sorted(in_turns[:count])


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int, metavar="COUNT")
    count = parser.parse_args(argv).count
    # A blank line parts the ids from pytest's warnings, which name tests too.
    tests = [line.rstrip("\n") for line in itertools.takewhile(str.strip, sys.stdin) if "::" in line]
    if not tests:
        parser.exit(2, "error: the input does not start with node ids\n")
    print(f"sample = {json.dumps(draw(tests, count), indent=4)}")


if __name__ == "__main__":
    main(sys.argv[1:])
