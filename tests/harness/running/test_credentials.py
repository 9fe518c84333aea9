"""No credential reaches anything that is stored or printed, and ordinary text stays as it is."""

import pytest

from triton_matrix.config import credentials

SUITE = """
import os, pytest

@pytest.mark.parametrize("token", [os.environ["HUB_TOKEN"]])
def test_quotes(token, request):
    print("logging in with", request.config.getoption("--api-key"), os.environ["MIRROR"].split(":")[2].split("@")[0])
    raise OSError(f"cannot fetch {os.environ['MIRROR']} with {token}")

def test_compares():
    assert os.environ["HUB_TOKEN"] == "another"
"""


@pytest.fixture(autouse=True)
def forgetful(monkeypatch):
    monkeypatch.setattr(credentials, "_learnt", set())
    yield
    credentials._known.cache_clear()


def test_a_run_stores_and_prints_none(new_project):
    project = new_project(shares_inspections=False)
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--api-key')")
    project.write("test_it.py", SUITE)
    secrets = {"HUB_TOKEN": "S3CRET" * 12, "MIRROR": "https://me:S3CRET2@mirror.invalid/simple"}
    results = project.run("--", "--api-key=S3CRET3", **secrets)
    assert results["test_quotes[***]"].message == "OSError: cannot fetch https://me:***@mirror.invalid/simple with ***"
    stored = [file.read_bytes() for top in (project.out, project.cache) for file in top.rglob("*") if file.is_file()]
    assert b"S3CRET" not in b"".join([project.printed.encode(), *stored])


@pytest.mark.parametrize(
    "text",
    [
        "GET https://host.invalid/f?X-Amz-Signature=S3CRET&a=1",
        "git+https://S3CRET0123456789ab@host.invalid/repo",
        "{'Authorization': 'Bearer S3CRET.0123456789'}",
        "bad token ghp_S3CRET" + "a" * 30,
        "refused S3CRET0123456789",
        "the password is S3CRET/p@ss",
        "as a URL has it, S3CRET%2Fp%40ss",
        "404 for https://host.invalid/S3CRETfolder01234/team/simple/",
        "denied for S3CRETmysql",
        "a message that was cut off at S3CRET01",
        "a log, cut at S3CRET01\n[...]\nand going on",
    ],
)
def test_a_secret_is_known_by_shape_or_by_value(text):
    credentials.learn(["--db-password", "S3CRET/p@ss", "SERVICE_KEY_PROD=S3CRET0123456789"])
    credentials.learn(["UV_INDEX_URL=https://host.invalid/S3CRETfolder01234/team/simple", "MYSQL_PWD=S3CRETmysql"])
    assert "S3CRET" not in credentials.scrub(text)


def test_ordinary_text_is_left_alone():
    credentials.learn(["--max-tokens=409600", "--tokenizer=gpt2-large", "USE_AUTH=true", "--eos-token=endoftext"])
    credentials.learn(["PGPASSWORD=triton", "GOOGLE_CREDENTIALS=/home/me/key.json", "--compass=north", "--key=north"])
    text = (
        "409600 gpt2-large true endoftext north /home/me/key.json site-packages/triton/language/core.py triton.jit "
        "http://localhost:8000/a@b https://host.invalid/0123456789abcdef0123/x?page=2 git@host.invalid:a/b tensor(...)"
    )
    assert credentials.scrub(text) == text
    assert credentials.scrub_name("test_it[triton]") == "test_it[triton]"
