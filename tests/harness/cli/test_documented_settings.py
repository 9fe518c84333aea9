import re

import pytest

from triton_matrix.cli.conclusion import check_inputs
from triton_matrix.cli.main import parsers
from triton_matrix.config import gpus, settings, shipped

DOCS = {name: (shipped.root() / "docs" / f"{name}.md").read_text() for name in ("commands", "settings")}
EXAMPLES = re.findall(r"(?s)```toml\n(.*?)```", DOCS["settings"])


@pytest.mark.parametrize(
    "example",
    [*EXAMPLES, (shipped.root() / "ci/slurm/settings.toml").read_text()],
    ids=lambda text: re.search(r"tool\.[\w.-]+", text)[0],
)
def test_each_example_is_valid(project, planned, example):
    (project / "tests" / "ops").mkdir()
    (project / "pyproject.toml").write_text(example)
    assert planned()
    check_inputs(settings.load(project), [])


def test_every_setting_flag_and_gpu_is_documented():
    assert [key for key in settings.READERS if not re.search(rf"[`.]{key}[]`.]", DOCS["settings"])] == []
    flags = [action.option_strings[0] for action in parsers()[1]["run"]._actions[1:] if action.option_strings]
    words = (*flags, *(gpu.id for gpu in gpus.catalogue()))
    assert [word for word in words if not re.search(rf"`{word}(?![\w-])", DOCS["commands"])] == []
