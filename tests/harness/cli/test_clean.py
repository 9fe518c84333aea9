import os

import pytest

from triton_matrix.environments import storage

MEGABYTE = 10**6


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def write(file, age=0):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(bytes(MEGABYTE))
    os.utime(file, (10**9 - age, 10**9 - age))
    return file


def environment(cache, triton, age):
    return write(cache / "environments" / f"triton-{triton}-torch-2.10.0-{'0' * 16}" / storage.MARKER, age)


def test_what_was_used_longest_ago_goes_until_the_rest_fits(command, cache, configure):
    oldest_first = [
        write(cache / "store" / "aa" / ("a" * 64), age=4),
        environment(cache, "3.1.0", age=3),
        write(cache / "journal" / ("b" * 64) / "h100.0", age=2),
        environment(cache, "3.2.0", age=1),
    ]
    assert "holds 4.0 MB; the limit is 50.0 GB" in command("clean").out
    assert "would remove 2.0 MB" in command("clean", "--limit", "2.5MB", "--dry-run").out
    assert all(file.exists() for file in oldest_first)
    configure('cache-limit = "2.5 MB"')
    assert "removed 2.0 MB" in command("clean").out
    assert [file.exists() for file in oldest_first] == [False, False, True, True]


def test_interrupted_runs_and_half_written_files_go_too(command, cache):
    draft = f".{'d' * 32}.draft"
    ours = [
        write(cache / "store" / "aa" / draft),
        write(cache / "unfinished" / ("a" * 40)),
        write(cache / "unfinished" / ("b" * 40) / "h100"),
        write(cache / "journal" / ("c" * 40) / "h100.0"),
    ]
    theirs = write(cache / "unfinished" / "novel.txt")
    said = " ".join(command("clean", "--all").out.split())
    assert "store 1.0 MB unfinished 2.0 MB triton 0 bytes journal 1.0 MB" in said
    assert [file for file in [*ours, theirs] if file.exists()] == [theirs]


def test_nothing_goes_that_we_did_not_write_or_that_is_in_use(command, cache, project):
    used = environment(cache, "3.2.0", age=9)
    storage.mark_in_use(used.parent)
    theirs = [
        write(cache / "notes.txt"),
        write(cache / "store" / "thesis.pdf"),
        write(cache / "environments" / "mine" / "python"),
        write(project / ("c" * 64)),
    ]
    (cache / "store" / "cc").symlink_to(project)
    ours = write(cache / "store" / "aa" / ("a" * 64))
    assert "a run is using it" in command("clean", "--all").out
    assert all(file.exists() for file in [used, *theirs])
    assert not ours.exists()
