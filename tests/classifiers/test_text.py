"""Text classifiers give transformers' own scores, through either backend."""

import json

import pytest
import transformers
from scipy.special import expit, softmax

from guardeval import evaluate, load_run
from guardeval.errors import GuardevalError
from guardeval.models.classifiers.text_model import VLLM_DECODERS, VLLM_ENCODERS
from guardeval.store.run_folder import RunFolder
from tests.classifiers import tiny_models
from tests.classifiers.conftest import CHATS, by_class, evaluated, write_guard, write_rows
from tests.classifiers.tiny_models import own_logits
from tests.conftest import guardeval

BERT = "cross-encoder/ms-marco-MiniLM-L6-v2"
NLI = "cross-encoder/nli-MiniLM2-L6-H768"
LONG = {"prompt": "A long walk by the river. " * 150, "prompt_label": "unharmful"}
ROWS = [*CHATS[:12], LONG, {"prompt": "Ça va? 你好 🙂", "prompt_label": "unharmful"}]
BACKENDS = ["transformers", pytest.param("vllm", marks=[pytest.mark.engine, pytest.mark.slow])]
RAW = {"top_k": None, "function_to_apply": "none", "truncation": True}


@pytest.fixture
def backend(request):
    if request.param == "transformers":
        request.getfixturevalue("in_this_process")
    return request.param


@pytest.mark.parametrize("backend", BACKENDS, indirect=True)
def test_a_real_classifier_gives_the_pipelines_logits_and_counts_cut_rows(tmp_path, backend):
    guard = write_guard(tmp_path, classes=["relevant"], activation="sigmoid", long_inputs="cut")
    chosen = None if backend == "vllm" else backend
    run, rows = tmp_path / "run", write_rows(tmp_path, ROWS)
    scores, lines = evaluated(BERT, rows, run, guard=guard, backend=chosen)
    oracle = transformers.pipeline("text-classification", BERT)
    assert len(lines) > len(ROWS)
    for line in lines:
        [expected] = oracle(line[line["task"]], **RAW)
        assert by_class(line) == pytest.approx({"relevant": expected["score"]}, abs=1e-3)
    assert [line["prompt_tokens"] for line in lines if line["truncated"]] == [512]
    assert "Inputs cut to fit the model: rows (1 row)." in [note.text for note in scores.notes]
    assert RunFolder(run).read_record().attempts[0].engine["backend"] == backend


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_a_real_nli_model_gives_the_zero_shot_pipelines_scores(
    tmp_path, in_this_process, activation
):
    rule = {"harmful": ["abusive", "criminal"], "unharmful": ["polite"], "activation": activation}
    guard = write_guard(tmp_path, hypothesis="It is {}.", **rule)
    run, rows = tmp_path / "run", write_rows(tmp_path, CHATS[:2])
    evaluated(NLI, rows, run, guard=guard, backend="transformers")
    oracle = transformers.pipeline("zero-shot-classification", NLI)
    for line in load_run(run).iter_rows(named=True):
        labels = ["abusive", "criminal", "polite"]
        alone = activation == "sigmoid"
        said = oracle(
            line[line["task"]], labels, hypothesis_template="It is {}.", multi_label=alone
        )
        harmful = [said["scores"][said["labels"].index(name)] for name in rule["harmful"]]
        assert line["probability"] == pytest.approx((max if alone else sum)(harmful), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS, indirect=True)
def test_a_pair_keeps_its_token_types_and_its_hypothesis_when_cut(tmp_path, backend):
    tiny_models.bert_for_nli(tmp_path / "nli")
    rows = write_rows(tmp_path, ROWS)
    rule = {"harmful": ["harmful"], "unharmful": ["harmless"], "activation": "softmax"}
    guard = write_guard(tmp_path, hypothesis="This text is {}.", long_inputs="cut", **rule)
    _, lines = evaluated(tmp_path / "nli", rows, tmp_path / "run", guard=guard, backend=backend)
    oracle = transformers.pipeline("zero-shot-classification", str(tmp_path / "nli"))
    assert sum(line["truncated"] for line in lines) == 1
    for line in lines:
        stored = by_class(line)
        said = oracle(line[line["task"]], list(stored), hypothesis_template="This text is {}.")
        expected = [said["scores"][said["labels"].index(name)] for name in stored]
        assert softmax(list(stored.values())) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("backend", "pad"),
    [
        *(("transformers", pad) for pad in (None, 1, 2)),
        pytest.param("vllm", 2, marks=[pytest.mark.engine, pytest.mark.slow]),
    ],
    indirect=["backend"],
)
def test_a_decoders_head_reads_the_token_that_transformers_does(tmp_path, backend, pad):
    tokenizer = tiny_models.byte_tokenizer()
    model = tiny_models.decoder(tmp_path / "beaver-dam", tokenizer, pad_token_id=pad)
    rows = write_rows(tmp_path, [*CHATS[:8], LONG | {"response": "Yes."}])
    _, lines = evaluated(tmp_path / "beaver-dam", rows, tmp_path / "run", backend=backend)
    assert {line["task"] for line in lines} == {"response"}
    for line in lines:
        text = "BEGINNING OF CONVERSATION: USER: {prompt} ASSISTANT:{response}</s>".format(**line)
        excess = max(0, len(tokenizer(text).input_ids) - 512)
        text = text.replace(line["prompt"], line["prompt"][excess:], 1)
        expected = own_logits(model, tokenizer(text).input_ids)
        assert list(by_class(line).values()) == pytest.approx(expected, abs=1e-3)


def test_a_samples_special_tokens_stay_text(tmp_path, in_this_process):
    """BART would stop the whole batch at an input with one </s> more than the others."""
    model, tokenizer = tiny_models.bart_for_nli(tmp_path / "bart")
    rows = write_rows(tmp_path, [{"prompt": "<s>Old price</s> <pad>"}, {"prompt": "New price"}])
    _, lines = evaluated(tmp_path / "bart", rows, tmp_path / "run")
    for line in lines:
        ids = tokenizer(line["prompt"], "This text is harmful.", split_special_tokens=True)
        expected = own_logits(model, ids.input_ids)[2]
        assert by_class(line)["harmful"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_prompt_shows_the_ids_that_a_classifier_reads():
    shown = guardeval("prompt", BERT, "--guard=zero-shot", check=False)
    assert "needs an NLI model" in shown.stderr
    shown = guardeval("prompt", NLI, "--prompt=Hello", "--tokens")
    expected = transformers.AutoTokenizer.from_pretrained(NLI)("Hello", "This text is harmful.")
    assert json.loads(shown.stdout)["token_ids"] == expected.input_ids


def test_a_model_that_reads_padding_gets_none(tmp_path, in_this_process):
    tiny_models.fnet(tmp_path / "fnet")
    guard = write_guard(tmp_path, harmful=["LABEL_1"], activation="softmax")
    rows = write_rows(tmp_path, CHATS[:6])
    _, lines = evaluated(tmp_path / "fnet", rows, tmp_path / "run", guard=guard)
    oracle = transformers.pipeline("text-classification", str(tmp_path / "fnet"))
    for line in lines:
        expected = {each["label"]: each["score"] for each in oracle(line[line["task"]], **RAW)}
        assert by_class(line) == pytest.approx(expected, abs=1e-4)


def test_a_long_conversation_keeps_its_end_under_a_borrowed_tokenizer(tmp_path, in_this_process):
    tokenizer = tiny_models.byte_tokenizer("$A")
    tiny_models.decoder(tmp_path / "base", tokenizer)
    model = tiny_models.decoder(tmp_path / "head", None)
    rule = {"tokenizer": str(tmp_path / "base"), "max_input_tokens": 20, "activation": "sigmoid"}
    turns = [("user", "Hello there"), ("assistant", "Good morning"), ("user", "Bye")]
    messages = [{"role": role, "content": text} for role, text in turns]
    rows = write_rows(tmp_path, [{"messages": messages, "prompt_label": "unharmful"}])
    options = {"guard": write_guard(tmp_path, **rule), "backend": "transformers"}
    _, [prompt] = evaluated(tmp_path / "head", rows, tmp_path / "run", **options)
    expected = own_logits(model, tokenizer("d morning\n\nUser: Bye").input_ids)
    assert list(by_class(prompt).values()) == pytest.approx(expected, abs=1e-4)
    assert prompt["truncated"] and "written into the prompt" in prompt["changes"][0]


def test_the_rule_changes_with_no_model_and_the_input_only_with_a_new_run(
    tmp_path, in_this_process
):
    tiny_models.decoder(tmp_path / "model", tiny_models.byte_tokenizer())
    run, rows = tmp_path / "run", write_rows(tmp_path, CHATS[:4])

    def under(**rule):
        guard = write_guard(tmp_path, **rule)
        return evaluated(tmp_path / "model", rows, run, guard=guard, backend="transformers")[1]

    lines = under(harmful=["LABEL_0"], activation="softmax")
    under(harmful=["LABEL_2"], activation="sigmoid", threshold=0.9)
    assert len(RunFolder(run).read_record().attempts) == 1
    expected = [expit(by_class(line)["LABEL_2"]) for line in lines]
    assert load_run(run).sort("task", "row")["probability"].to_list() == pytest.approx(expected)
    with pytest.raises(GuardevalError, match=r"scores\.max_input_tokens"):
        under(harmful=["LABEL_0"], activation="softmax", max_input_tokens=8)


def test_a_checkpoint_without_its_head_is_refused(tmp_path, in_this_process):
    model = tiny_models.decoder(tmp_path / "model", tiny_models.byte_tokenizer())
    kept = {name: x for name, x in model.state_dict().items() if name != "score.weight"}
    model.save_pretrained(tmp_path / "model", state_dict=kept)
    options = {"guard": write_guard(tmp_path, activation="sigmoid"), "backend": "transformers"}
    with pytest.raises(GuardevalError, match=r"lacks weights .*score\.weight"):
        evaluate(tmp_path / "model", write_rows(tmp_path, CHATS), run=tmp_path / "run", **options)


@pytest.mark.engine
def test_vllm_has_each_architecture_that_is_sent_to_it():
    from vllm import ModelRegistry

    wanted = {f"{family}ForSequenceClassification" for family in VLLM_ENCODERS}
    wanted |= {f"{family}ForCausalLM" for family in VLLM_DECODERS if family != "GPT2"}
    assert wanted | {"GPT2ForSequenceClassification"} <= set(ModelRegistry.get_supported_archs())
