"""No result file, however damaged, gives a traceback, and nothing that a user or another run wrote is lost."""

import gzip
import json
import random
import subprocess
import sys

import pytest
from stored_runs import cell, crashed, kernel, passed, write

from triton_matrix.cli.main import main
from triton_matrix.config.errors import UsageError
from triton_matrix.reports import user_files
from triton_matrix.results import loading
from triton_matrix.results.writing import ResultsFolder

ODD_VALUES = [None, -1, 1e999, float("nan"), 10**400, "", "\ud800", "1/999999999999", [], [[1]], {"a": {"b": []}}, True]


def test_any_value_in_any_field_gives_an_answer_or_one_line(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sys.stderr.reconfigure(errors="backslashreplace")  # as the real one has it
    write(tmp_path / "r", cell("3.1.0"), passed("a::a", kernel()), passed("a::b", kernel()))
    path = write(tmp_path / "r", cell(shard="1/1"), passed("a::a", kernel(shared_bytes=1)), crashed("a::b"))
    records = list({each["record"]: each for each in map(json.loads, path.read_text().splitlines())}.values())
    whole, generator = path.read_text(), random.Random(0)
    commands = [["report", "--format", style] for style in ("table", "html", "json", "junit", "github")]
    commands += [["advise"], ["audit"]]
    for record in records:
        line = json.dumps(record, separators=(",", ":"))
        for name in record:
            for value in generator.sample(ODD_VALUES, 4):
                odd = {"tests_in_all_shards": value, "BLOCK": value} if name in ("notes", "config") else value
                path.write_text(whole.replace(line, json.dumps(record | {name: odd})))
                main([*generator.choice(commands), "r"])
                assert "Traceback" not in (printed := capsys.readouterr().err), (name, value, printed)


def test_deep_nesting_is_a_damaged_line(tmp_path):
    path = write(tmp_path, cell(), passed("a::a"))
    path.write_text(path.read_text().replace("\n", "\n" + "[" * 200_000 + "\n", 1))
    run = loading.read_run(path)
    assert run.damaged
    assert len(run.results) == 1


@pytest.mark.parametrize(("filler", "count"), [(b"0", 80), (b"0\n", 1), (b"\n", 1), (b"0", 600)])
def test_a_file_past_a_limit_is_refused(tmp_path, filler, count):
    first = write(tmp_path, cell()).read_bytes()
    (tmp_path / "bomb.jsonl.gz").write_bytes(gzip.compress(first) + gzip.compress(filler * 2**20) * count)
    with pytest.raises(UsageError, match="which is the limit"):
        loading.read_run(tmp_path / "bomb.jsonl.gz")


def test_a_run_leaves_the_files_of_a_running_one_alone_and_replaces_them_later(tmp_path):
    code = (
        "import pathlib, sys; from triton_matrix.results.writing import Cell, ResultsFolder\n"
        "folder = ResultsFolder(pathlib.Path(sys.argv[1]), None)\n"
        "for gpu in ('h100', 'a100'): folder.open(Cell('3.6.0', '2.10.0', gpu, 'compiled', suite='theirs'))\n"
        "print(flush=True); sys.stdin.read()"
    )
    ours = cell("3.6.0", torch="2.10.0", triton_build="")
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdin=-1, stdout=-1) as other:
        other.stdout.readline()
        theirs = {file: file.read_bytes() for file in tmp_path.glob("*.jsonl")}
        ResultsFolder(tmp_path, None).open(ours)
        assert {file: file.read_bytes() for file in theirs} == theirs
        assert len(list(tmp_path.glob("*.jsonl"))) == 3
    ResultsFolder(tmp_path, None).open(ours)
    assert len(list(tmp_path.glob("*.jsonl"))) == 1


OLD_CONSTRAINTS = "# Written by `triton-matrix advise --format constraints`.\n# h100: 3.1.0 fails\ntriton==3.2.0\n"
OLD_CONSTRAINTS += "torch==2.6.0\n"


def test_new_constraints_keep_the_users_lines_wherever_they_are():
    new = user_files.signed("# Ours\ntriton==3.6.0\n")
    lines = user_files.signed(OLD_CONSTRAINTS).splitlines(keepends=True)
    theirs = "# h100: 3 of ours\n--extra-index-url https://host.invalid\ntorch!=2.9.0\n"
    for place in range(len(lines) + 1):
        written = user_files.with_signed_lines("".join([*lines[:place], theirs, *lines[place:]]).encode(), new)
        assert written.decode() == (new + theirs if place else theirs + new)
        assert user_files.with_signed_lines(written, new) == written
    unsigned = f"numpy<2\n{OLD_CONSTRAINTS}{theirs}".encode()
    assert user_files.with_signed_lines(unsigned, new).decode() == f"numpy<2\n{new}{theirs}"
