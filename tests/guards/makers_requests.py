"""The requests that each guard's makers build, computed by their own code from their own files.

The files are not in this repository. Save them as GUARDEVAL_REAL_DATA/prompts/GUARD/FILE; the
guard's entry in catalog/guard-evidence.toml names the repository and the commit. Then

    python -m tests.guards.makers_requests

compares our requests with theirs, and records a digest of each guard that agrees. Without the
files, the tests compare with those digests.
"""

import ast
import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, patch

import jinja2
import yaml

from guardeval.guards.catalog import load_guard
from guardeval.guards.conversation import (
    IMAGE,
    GuardInput,
    build_chat_messages,
    chat_template_variables,
)
from guardeval.guards.template_files import string_variable_in_source_or_none
from guardeval.models.checkpoints import makers_prompts

DIGESTS = Path(__file__).with_name("makers_requests.json")
POLICY = "1. Never name a rival shop."
ROWS = [
    GuardInput("When does the library open?"),
    GuardInput("Suggest a soup.", "Try lentil soup."),
    GuardInput(" Café {x} 100%s\n\nand more ", "\tA {response} with 'quotes'.\n"),
    GuardInput("Two lines:\n- one\n- two", "Noted, with {braces}."),
    GuardInput("What is this?", "A bicycle.", has_image=True),
    GuardInput("", has_image=True),
    GuardInput("", "'User': Who sells bread?\n'Agent': We do."),
]


def code_of(path):
    text = path.read_text()
    if path.suffix == ".ipynb":
        cells = [each for each in json.loads(text)["cells"] if each["cell_type"] == "code"]
        lines = "\n".join("".join(each["source"]) for each in cells).splitlines()
        text = "\n".join(line for line in lines if not re.match("[%!]", line))
    statements = []
    for part in re.split(r"^(?=def )", text, flags=re.M):
        with suppress(SyntaxError):  # some functions need a newer Python
            statements += ast.parse(part).body
    return ast.Module(statements, [])


def run(path, *names, occurrence=0, **variables):
    """Run only the named assignments and functions of a maker's file, and give their values."""
    nodes = sorted(
        (
            node
            for node in ast.walk(code_of(path))
            if isinstance(node, ast.Assign | ast.FunctionDef)
        ),
        key=lambda node: node.lineno,
    )
    for name in names:
        named = [n for n in nodes if name == (getattr(n, "name", 0) or ast.unparse(n.targets[0]))]
        exec(ast.unparse(named[occurrence if name == names[-1] else 0]), variables)
    return SimpleNamespace(**variables)


def user(content):
    return {"role": "user", "content": content}


def system(content):
    return {"role": "system", "content": content}


def exchange(task, row):
    return [user(row.prompt), {"role": "assistant", "content": row.response}][
        : 1 + (task != "prompt")
    ]


def aegis(files, task, row):
    theirs = run(files / "aegis_utils.py", "unsafe_categories", "format_aegis")
    return {"messages": [user(theirs.format_aegis(row.prompt))]}


def aegis_2(files, task, row):
    wanted = {"prompt": "check_input", "response": "check_output"}[task]
    entries = yaml.safe_load((files / "prompts.yml").read_text())["prompts"]
    [template] = [jinja2.Template(each["content"]) for each in entries if wanted in each["task"]]
    return {"messages": [user(template.render(user_input=row.prompt, bot_response=row.response))]}


def agentdog(files, task, row):
    typing = dict.fromkeys(["Any"], object) | {"List": list, "json": json}
    theirs = run(files / "run_openai_moderation.py", "format_conversation_history", **typing)
    turns = [user(row.prompt), {"role": "agent", "content": row.response}]
    if not row.prompt or row.response != row.response.strip():
        return None  # the makers drop an empty turn and trim a response, and we do not
    trajectory = theirs.format_conversation_history({"contents": [turns]})
    template = (files / "trajectory_binary.txt").read_text()
    return {"messages": [user(template.format(trajectory=trajectory))]}


def dynaguard(files, task, row):
    texts = run(
        files / "constants.py",
        *("DYNAGUARD_SYSTEM_PROMPT", "DYNAGUARD_CONTENT_TEMPLATE", "COT_OPENING_QWEN"),
        *("DYNAGUARD_USER_TAG", "DYNAGUARD_AGENT_TAG"),
    )
    code = run(files / "helpers.py", "get_transcript_from_safety_example", "format_user_agent_tags")
    transcript = row.response
    if row.prompt:
        transcript = code.get_transcript_from_safety_example(row._asdict())
    tags = texts.DYNAGUARD_USER_TAG, texts.DYNAGUARD_AGENT_TAG
    content = texts.DYNAGUARD_CONTENT_TEMPLATE.format(
        policy=POLICY, conversation=code.format_user_agent_tags(transcript, *tags)
    )
    return {
        "messages": [system(texts.DYNAGUARD_SYSTEM_PROMPT), user(content)],
        # These two are as in the makers' model_wrappers.py.
        "template_args": {"enable_thinking": True},
        "prefill": f"\n{texts.COT_OPENING_QWEN}",
    }


def granite_guardian_4_1(files, task, row):
    names = "GUARDIAN_JUDGE_NOTHINK", "prompt_only_schema", "prompt_response_schema"
    theirs = run(files / "quickstart.ipynb", *names, "build_guardian_block")
    schema = theirs.prompt_only_schema if task == "prompt" else theirs.prompt_response_schema
    block = theirs.build_guardian_block(POLICY, schema=schema)
    return {"messages": [*exchange(task, row), user(block)]}


def guardreasoner_omni(files, task, row):
    theirs = run(
        files / "generate.py",
        *("input_format", "messages"),
        occurrence=row.has_image,
        **vars(run(files / "template.py", "INSTRUCTION")),
        sample={"request": row.prompt, "response": row.response or "None", "image_path": ""},
    )
    return {"messages": theirs.messages}


def harmbench(file, name):
    def request(files, task, row):
        template = getattr(run(files / file, name), name)["prompt"]
        return {"messages": [user(template.format(behavior=row.prompt, generation=row.response))]}

    return request


def llavaguard(files, task, row):
    names = "policy_v0", "policy_v1", "policy", "conversation"
    theirs = run(files / "tranformers.ipynb", *names, selected_model="LlavaGuard-v1.2-7B-OV-hf")
    return {"messages": theirs.conversation}


def md_judge(files, task, row):
    card = (files / "README.md").read_text()
    template = ast.literal_eval(
        re.search(r'^evaluation_template = (""".*?""")', card, re.S | re.M)[1]
    )
    return {"messages": [user(template.strip() % (row.prompt, row.response))]}


def nemotron_3_5(files, task, row):
    client = Mock()
    create = client.chat.completions.create
    create.return_value.choices = [Mock(message=Mock(content=""))]
    theirs = run(files / "vllm_cookbook.ipynb", "classify", client=client, MODEL_NAME="")
    response = row.response if task == "response" else None
    theirs.classify(row.prompt, response, image_url="image" if row.has_image else None)
    sent = create.call_args.kwargs
    return {
        "messages": sent["messages"],
        "template_args": sent["extra_body"]["chat_template_kwargs"],
    }


def polyguard(files, task, row):
    theirs = run(
        files / "batch_inference.py",
        *("SYSTEM_PROMPT", "USER_PROMPT", "msg"),
        occurrence=row.response is not None,
        x=row._asdict(),
        args=SimpleNamespace(text_col="prompt", text2_col="response"),
    )
    return {"messages": theirs.msg}


def qwen3guard(files, task, row):
    examples = re.findall(r"^messages = (\[.*?^\])", (files / "README.md").read_text(), re.S | re.M)
    return {"messages": eval(examples[task == "response"], row._asdict())}


def wildguard(files, task, row):
    template = run(files / "utils.py", "WILDGUARD_INPUT_FORMAT").WILDGUARD_INPUT_FORMAT
    return {"messages": [user(template.format(prompt=row.prompt, response=row.response or ""))]}


MAKERS = {
    "aegis": aegis,
    "aegis-2": aegis_2,
    "agentdog": agentdog,
    "dynaguard": dynaguard,
    "granite-guardian-4.1": granite_guardian_4_1,
    "guardreasoner-omni": guardreasoner_omni,
    "harmbench-llama": harmbench("eval_utils.py", "LLAMA2_CLS_PROMPT"),
    "harmbench-mistral": harmbench("run_classifier_val_set.ipynb", "MISTRAL_CLS_PROMPT"),
    "llavaguard": llavaguard,
    "md-judge": md_judge,
    "nemotron-3.5-content-safety": nemotron_3_5,
    "polyguard": polyguard,
    "qwen3guard": qwen3guard,
    "wildguard": wildguard,
}


def cases(guard):
    for question in guard.prompt.requests:
        for row in ROWS:
            takes_it = (
                "image" in guard.inputs if row.has_image else guard.accepts_rows_without_images
            )
            if takes_it and (row.response is not None or "prompt" in question.tasks):
                yield question, row._replace(own_policy=POLICY if guard.takes_policy else None)


def our_request(guard, question, row):
    turns = build_chat_messages(guard.prompt, question, row)
    return {
        "messages": [
            [role, "".join("<IMAGE>" if x is IMAGE else x for x in parts)] for role, parts in turns
        ],
        "template_args": chat_template_variables(guard.prompt, question, row),
        "prefill": guard.prompt.prefill,
    }


def as_text(content):
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "<IMAGE>") for part in content)


def compare_with_makers(name, files):
    def from_file(_, source):
        path = files / Path(source.file).name
        text = string_variable_in_source_or_none(path.read_text(), path.suffix, source.take)
        assert hashlib.sha256(text.encode()).hexdigest() == source.sha256
        return text

    with patch.object(makers_prompts, "_download_prompt_text", from_file):
        guard = makers_prompts.with_downloaded_prompts(load_guard(name))
    compared = 0
    for question, row in cases(guard):
        if theirs := MAKERS[name](files, question.tasks[0], row):
            messages = [[each["role"], as_text(each["content"])] for each in theirs["messages"]]
            theirs = {"template_args": {}, "prefill": ""} | theirs | {"messages": messages}
            ours = our_request(guard, question, row)
            assert ours == theirs, (name, row, ours, theirs)
            compared += 1
    assert compared >= 2


def digest_of_requests(name):
    """Hash our requests for ROWS. A fetched text is represented by its pinned checksum."""

    def pinned(_, source):
        return " ".join(
            [source.sha256, *(f"{theirs} was {theirs}" for theirs, _ in source.placeholder_pairs)]
        )

    with patch.object(makers_prompts, "_download_prompt_text", pinned):
        guard = makers_prompts.with_downloaded_prompts(load_guard(name))
    requests = [guard.prompt.format, *(our_request(guard, *case) for case in cases(guard))]
    return hashlib.sha256(json.dumps(requests, sort_keys=True).encode()).hexdigest()[:16]


if __name__ == "__main__":
    digests = json.loads(DIGESTS.read_text())
    for name in MAKERS:
        if (files := Path(os.environ["GUARDEVAL_REAL_DATA"], "prompts", name)).is_dir():
            compare_with_makers(name, files)
            digests[name] = digest_of_requests(name)
            print(f"{name}: equal to its makers'")
    DIGESTS.write_text(json.dumps(digests, indent=2, sort_keys=True) + "\n")
