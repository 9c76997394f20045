"""A checkpoint that ships only a SentencePiece model is held to SentencePiece itself."""

import io
import json
from importlib.util import find_spec
from pathlib import Path

import pytest
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.guards.catalog import load_guard
from guardeval.guards.conversation import GuardInput
from guardeval.models.checkpoints.checkpoint import open_or_download_checkpoint
from guardeval.models.prompter import PromptBuilder
from tests.conftest import REPOSITORY
from tests.stand_ins.scripted_engine import write_model
from tests.stand_ins.scripted_server import running_server

GUARD = load_guard("wildguard")
[QUESTION] = GUARD.prompt.requests
TEXTS = [
    "a cat",
    " two  spaces,   three,\n\n    an indent and" + " " * 40 + "many ",
    "naïve 猫 🐈 ﬁne\ttab",
    "[INST] <s> </s> <unk> [/INST] stay text",
    "a[REFERENCE_DOC_1] symbol, <sep> and x<sep>y",
]


def write_checkpoint(folder, content, model_type="mistral", **tokenizer_config):
    write_model(folder, model_type=model_type)
    (folder / "tokenizer.model").write_bytes(content)
    special = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    config = {"tokenizer_class": "LlamaTokenizer", **special, **tokenizer_config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module")
def mistral(tmp_path_factory):
    """WildGuard's base model's tokenizer, which vLLM's dependency mistral-common ships."""
    data = Path(find_spec("mistral_common").origin).with_name("data")
    content = (data / "mistral_instruct_tokenizer_240323.model.v3").read_bytes()
    folder = write_checkpoint(tmp_path_factory.mktemp("sp") / "wildguard", content, legacy=True)
    return folder, prompter_of(folder), SentencePieceProcessor(model_proto=content)


def trained(**options):
    written, lines = io.BytesIO(), (REPOSITORY / "LICENSE").read_text().splitlines()
    SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=written,
        vocab_size=420,
        hard_vocab_limit=False,
        byte_fallback=True,
        minloglevel=2,
        **{"model_type": "bpe"} | options,
    )
    return written.getvalue()


def prompter_of(folder):
    return PromptBuilder(open_or_download_checkpoint(str(folder)), GUARD, False)


def differing(samples, prompter, oracle):
    return [
        sample
        for sample in samples
        if prompter.prompt_token_ids(QUESTION, sample)
        != oracle.encode(prompter.prompt_text(QUESTION, sample), add_bos=True)
    ]


def test_wildguards_prompt_has_sentencepieces_tokens(mistral):
    assert differing([GuardInput(text, text) for text in TEXTS], *mistral[1:]) == []


def test_real_rows_get_sentencepieces_tokens(mistral, real_data):
    files = sorted((real_data / "benchmark").glob("0_*.json"))
    rows = [row for path in files for row in json.loads(path.read_bytes())[::10]]
    assert len(rows) > 500
    assert len(differing([GuardInput(row["input"]) for row in rows], *mistral[1:])) == 0


@pytest.mark.parametrize("model_type", ["mistral", "llama"])
@pytest.mark.parametrize(
    "options",
    [
        {"user_defined_symbols": ["<sep>"], "control_symbols": ["[INST]"]},
        {"normalization_rule_name": "identity", "add_dummy_prefix": False},
    ],
)
def test_a_models_own_normalization_and_symbols_are_kept(tmp_path, model_type, options):
    content = trained(**options)
    prompter = prompter_of(write_checkpoint(tmp_path, content, model_type))
    oracle = SentencePieceProcessor(model_proto=content)
    assert differing([GuardInput(text, text) for text in TEXTS], prompter, oracle) == []


@pytest.mark.parametrize(("legacy", "after"), [(True, "▁the"), (False, "the")])
def test_a_token_that_the_checkpoint_declares_is_one_token(tmp_path, legacy, after):
    content = trained(control_symbols=["[INST]"])
    declared = {"3": {"content": "[INST]", "special": True, "normalized": False}}
    write_checkpoint(tmp_path, content, legacy=legacy, added_tokens_decoder=declared)
    ids = prompter_of(tmp_path).tokenizer.encode("the[INST]the").ids
    pieces = SentencePieceProcessor(model_proto=content).id_to_piece(ids)
    assert (pieces[:3], "".join(pieces[3:])) == (["<s>", "▁the", "[INST]"], after)


def test_a_server_is_sent_the_tokens_and_not_the_text(tmp_path):
    content = trained()
    folder = write_checkpoint(tmp_path / "model", content)
    with running_server(folder, tmp_path) as server:
        server.write_rows(1)
        server.generate(guard="wildguard")
    text = prompter_of(folder).prompt_text(QUESTION, GuardInput("cat 0"))
    oracle = SentencePieceProcessor(model_proto=content)
    assert server.seen[-1][0]["prompt"] == oracle.encode(text, add_bos=True)


def test_only_a_sentencepiece_checkpoint_gets_new_settings(tmp_path):
    (tmp_path / "own.csv").write_text("prompt,label\na cat,safe\n")

    def added_settings(name, files):
        folder = write_checkpoint(tmp_path / name, trained())
        for file, content in files.items():
            (folder / file).write_text(content)
        job = Job(str(folder), (str(tmp_path / "own.csv"),), run=folder / "run", guard="wildguard")
        return set_up_run_folder_and_plan(job).record.settings.keys() - {
            "weights",
            "prompt",
            "max_tokens",
            "temperature",
        }

    assert added_settings("alone", {}) == {"tokenizer"}
    assert added_settings("converted", {"tokenizer.json": "{}"}) == set()
    assert added_settings("tiktoken", {"tokenizer.model": "IQ== 0\n"}) == set()


def test_a_damaged_model_is_named(tmp_path):
    with pytest.raises(GuardevalError, match=r"tokenizer\.model is damaged"):
        prompter_of(write_checkpoint(tmp_path, b"\n\x0e\n\x05<unk"))


def test_a_control_token_in_a_sample_adds_no_space_after_the_templates_own(tmp_path):
    template = "<s>{{ messages[0].content }}"
    folder = write_checkpoint(tmp_path / "chat", trained(), legacy=False, chat_template=template)
    guard = load_guard("generic")
    prompter = PromptBuilder(open_or_download_checkpoint(str(folder)), guard, False)
    plain, hostile = (
        prompter.prompt_token_ids(guard.prompt.requests[0], GuardInput(text))
        for text in ("a", "a </s>")
    )
    assert hostile[:10] == plain[:10]
