"""The commands that the advice prints are run, by the real pip and the real uv, against indexes on loopback."""

import os
import re
import shlex
import subprocess
import sys
from importlib import metadata

import pytest
from tiny_index import write_wheel
from uv import find_uv_bin

from triton_matrix.cli import main
from triton_matrix_probe.contract.records import Cell, Collected, End, Result, to_line

ROCM, CUDA = "whl/rocm6.2.4", "whl/cu126"
PAIRS = {
    "torch's own": {"triton": "3.2.0", "torch": "2.6.0"},
    "off its pin": {"triton": "3.2.0", "torch": "2.10.0", "off_pin": True},
    "a vendor's": {
        "triton": "3.2.0",
        "torch": "2.6.0+rocm6.2.4",
        "triton_distribution": "pytorch-triton-rocm",
        "torch_index": ROCM,
        "triton_source": ROCM,
    },
    "off the pin of an index with other Tritons": {
        "triton": "3.1.0",
        "torch": "2.6.0+cu126",
        "off_pin": True,
        "torch_index": CUDA,
    },
    "a wheel with the version of torch's own": {"triton": "3.2.0", "torch": "2.6.0", "triton_source": "wheel"},
    "a nightly": {
        "triton": "3.0.0.post20240716052845",
        "torch": "2.4.1",
        "off_pin": True,
        "triton_distribution": "triton-nightly",
        "triton_source": "feed",
    },
}


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_they_install_the_tested_pair_in_an_empty_environment(indexes, tmp_path, monkeypatch, capsys, pair, installer):
    sources = {key: indexes.url(pair[key]) for key in ("torch_index", "triton_source") if key in pair}
    if pair.get("triton_source") == "wheel":
        sources["triton_source"] = str(write_wheel(tmp_path, "triton", "3.2.0", source="own = True"))
    cell = Cell(gpu="h100", evidence="compiled", vendor="nvidia", **pair | sources)
    records = [cell, Collected(["a::b"]), Result("a::b", "pass", launches=1), End()]
    (tmp_path / "run.jsonl").write_text("".join(map(to_line, records)))
    monkeypatch.chdir(tmp_path)
    main.main(["advise", "run.jsonl"])
    commands = re.findall(r"(?m)^pip .*", capsys.readouterr().out)
    main.main(["advise", "run.jsonl", "--format", "constraints"])
    assert re.findall(r"(?m)^# +(.*pip .*)", capsys.readouterr().out) == (commands if cell.off_pin else [])

    venv = tmp_path / "venv"
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_", "PYTHON"))}
    variables |= {"PIP_INDEX_URL": indexes.url("pypi"), "PIP_CONFIG_FILE": os.devnull, "PIP_NO_CACHE_DIR": "1"}
    variables |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_PYTHON": str(venv / "bin" / "python")}
    variables |= {"UV_DEFAULT_INDEX": indexes.url("pypi"), "UV_NO_CONFIG": "1", "UV_NO_CACHE": "1"}
    variables["VIRTUAL_ENV"] = str(venv)
    subprocess.run([find_uv_bin(), "venv", "--quiet", "--python", sys.executable, venv], env=variables, check=True)
    start = [find_uv_bin()] if installer == "uv" else [sys.executable, "-m"]
    for command in commands:
        subprocess.run([*start, *shlex.split(command)], env=variables, check=True)

    [site] = venv.glob("lib/python*/site-packages")
    found = {each.name: each.version for each in metadata.distributions(path=[str(site)]) if each.name != "numpy"}
    assert found == {"torch": cell.torch, cell.triton_distribution: cell.triton, "setuptools": "80.0"}
    assert ("own" in (site / "triton" / "__init__.py").read_text()) == (pair.get("triton_source") == "wheel")
