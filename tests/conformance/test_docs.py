"""The manual's commands and links."""

import json
import os
import pathlib
import re
import shlex
import signal
import subprocess
import sys
import time

import pytest

from tests.conformance import hub

ROOT = pathlib.Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")]
COMMAND = re.compile(
    r"^(\$ )?(?:regatta|tools/bazel run //:regatta --) (.+)$", re.MULTILINE
)
each_page = pytest.mark.parametrize(
    "page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT))
)


def blocks(page, language=r"\w*"):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [text for name, text in found if re.fullmatch(language, name)]


def run(folder, *command, **environment):
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{shlex.join(command)}\n{done.stderr}"
    return done.stdout


def test_the_commands_work(tmp_path):
    """Those on a model of the reader's own are only checked for their flags."""
    binary = os.environ["REGATTA_BINARY"]
    ran = 0
    for number, page in enumerate(sorted(PAGES)):
        folder = tmp_path / str(number)
        folder.mkdir()
        (folder / "examples").symlink_to(ROOT / "examples")
        text = "".join(blocks(page)).replace("\\\n", " ")
        for prompt, line in COMMAND.findall(text):
            if prompt or "examples/tiny_gpt" in line:
                run(folder, binary, *shlex.split(line, comments=True))
                ran += 1
                continue
            known = run(folder, binary, line.split()[0], "--help")
            for flag in re.findall(r"(?<![\w-])--(?:no)?([a-z-]+)", line):
                assert flag in known, f"{page.name}: {line}"
    assert ran >= 15


def test_the_python_example_works(tmp_path, python_path):
    [code] = blocks(ROOT / "docs/python.md", "python")
    printed = run(tmp_path, sys.executable, "-c", code, PYTHONPATH=str(python_path))
    assert "0.weight" in printed


def test_the_readme_tunes_smollm2_and_survives_a_kill(tmp_path, python_path):
    code = blocks(ROOT / "README.md")[0]
    assert len(code.splitlines()) <= 10
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "SmolLM2-135M-Instruct").symlink_to(hub.smollm2())
    log = tmp_path / "run/log.jsonl"

    def logged():
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [json.loads(line) for line in lines]

    command = (sys.executable, "-c", code)
    environment = {"PYTHONPATH": str(python_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | environment) as first:
        while first.poll() is None and len(logged()) < 5:  # Past its checkpoint.
            time.sleep(0.02)
        first.kill()
    assert first.returncode == -signal.SIGKILL
    killed = logged()

    before, after = run(tmp_path, *command, **environment).splitlines()
    assert "Bosun" in after and "Bosun" not in before
    resumed = logged()
    assert [line["step"] for line in resumed] == [*range(1, 13)]
    assert resumed[:4] == killed[:4]  # With their times, so they were not run again.
    assert resumed[4]["loss"] == pytest.approx(killed[4]["loss"], rel=1e-5)
    assert (tmp_path / "tuned/tokenizer.json").exists()


@each_page
def test_links_lead_to_files(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    for target in re.findall(r"\]\((?!https?:)([^)#\s]+)", prose):
        assert (page.parent / target).exists(), target
