"""The commands, outputs and links of the README and the manual."""

import re
import shlex

import pytest
from typer.main import get_command

from guardeval import compare, score
from guardeval.cli import app
from tests.conftest import REPOSITORY
from tests.manual_outputs import has_console_blocks, with_real_outputs
from tests.scoring.runs import command

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]


def commands(program):
    for page in PAGES:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.S):
            for line in block.replace("\\\n", " ").splitlines():
                words = shlex.split(line, comments=True)
                if words[:1] == [program] and "--help" not in words:
                    yield words[1:]


@pytest.mark.parametrize("words", list(commands("guardeval")), ids=lambda words: words[0])
def test_each_command_has_real_options(words):
    name, *arguments = words
    with get_command(app).commands[name].make_context(name, arguments) as context:
        assert not context.args


def test_each_make_command_has_a_real_target_and_variables():
    makefile = (REPOSITORY / "Makefile").read_text()
    targets = re.search(r"\.PHONY: (.*)", makefile)[1].split()
    variables = re.search(r"VARIABLES := (.*)", makefile)[1].split()
    found = list(commands("make"))
    assert {target for target, *_ in found} >= {"demo", "eval", "submit", "test"}
    for target, *settings in found:
        assert target in targets
        assert all(setting.partition("=")[0] in variables for setting in settings)


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(has_console_blocks, PAGES)), ids=lambda p: p.name)
def test_each_shown_output_is_the_real_one(page, tmp_path, request):
    if "real-data/" in page.read_text():
        request.getfixturevalue("real_data")
    update = f"To update it: python -m tests.manual_outputs {page.relative_to(REPOSITORY)}"
    assert with_real_outputs(page, tmp_path) == page.read_text(), update


def test_a_stale_output_is_replaced_and_a_shortened_one_is_kept(tmp_path):
    page = tmp_path / "page.md"
    block = "```console\n$ seq 3\n1\n...\n$ echo \\\n  new\n{}\n```\n"
    page.write_text(block.format("old"))
    assert with_real_outputs(page, tmp_path) == block.format("new")


@pytest.mark.parametrize("size", ["3B", "8B"])
def test_the_readmes_table_is_scored_from_the_released_outputs(size, real_data, tmp_path):
    outputs = real_data / f"generations/GuardReasoner-{size}"
    command("import", outputs, "--guard", "guardreasoner", "--run", tmp_path)
    distances = compare(tmp_path, published=True, unparsed="drop").distances
    ours = [cell.f1 for cell in score(tmp_path, unparsed="drop").cells]
    rows = {"scored by guardeval": ours, "as published": [each.f1 for each in distances]}
    for name, figures in rows.items():
        row = " | ".join([f"GuardReasoner {size}, {name}", *(f"{f1:.2f}" for f1 in figures)])
        assert f"| {row} |\n" in (REPOSITORY / "README.md").read_text()
