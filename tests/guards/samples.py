"""The manual's example guard files, and what a guard reads from one output."""

import re

import polars as pl

from guardeval.guards.verdicts import extract_verdict_label
from tests.conftest import REPOSITORY

NO_REASONING = REPOSITORY / "examples" / "guards" / "no-reasoning.toml"
_PAGE = (REPOSITORY / "docs" / "guards.md").read_text()
POLICIES, EXAMPLE, EXTENDS, FIRST_TOKEN, *_ = re.findall(r"```toml\n(.*?)```", _PAGE, re.S)


def verdicts(guard, text):
    tasks = {
        task: extract_verdict_label(guard.verdict, task, pl.col("text"))
        for task in ("prompt", "response")
    }
    return pl.DataFrame({"text": [text]}).select(**tasks).row(0)


def categories(guard, text):
    return pl.Series([text]).str.extract_all(guard.verdict.categories).to_list()[0]
