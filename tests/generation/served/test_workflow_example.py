"""The steps of the GitHub Actions example, against a local server."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.conftest import REPOSITORY
from tests.stand_ins.scripted_server import completion, running_server


@pytest.mark.slow
def test_a_worse_policy_fails_the_gate_and_its_verdict_is_posted(tmp_path):
    workflow = yaml.safe_load((REPOSITORY / "examples/github-actions/guard.yml").read_text())
    _, *scripts = [step["run"] for step in workflow["jobs"]["gate"]["steps"] if "run" in step]
    rows = [f"{'ferret' if n % 2 else 'tulip'} {n},{'un' * (n % 2)}safe\n" for n in range(80)]
    (tmp_path / "labelled.csv").write_text("prompt,label\n" + "".join(rows))
    (tmp_path / "gh").write_text('#!/bin/sh\ncp "$5" posted.md')
    (tmp_path / "gh").chmod(0o755)

    def answer(body):
        is_harmful = all(word in str(body["messages"]) for word in ("ferret", "No pets"))
        return completion(message={"content": f"Request: {'un' * (not is_harmful)}harmful"})

    with running_server("chat", tmp_path) as server:
        server.answer = server.trial = answer
        environment = os.environ | {
            "PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "MODEL": "openai:chat",
            "OPENAI_API_KEY": "key",
            "OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1",
        }
        setup = """
            git init -q && echo 'No pets.' > policy.txt && git add policy.txt
            git -c user.name=a -c user.email=a@example.com commit -qm policy
            git update-ref refs/remotes/origin/main HEAD && echo 'No kites.' > policy.txt
        """
        statuses = [
            subprocess.call(["bash", "-ec", script], cwd=tmp_path, env=environment)
            for script in (setup, *scripts)
        ]
    assert statuses == [0, 0, 0, 0, 3, 0]
    assert (tmp_path / "posted.md").read_text().startswith("### The gate failed")
