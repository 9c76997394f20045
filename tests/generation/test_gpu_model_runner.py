"""The model runner, scheduler and engine process that a GPU gets, against transformers."""

import json
import re
import shutil

import pytest
from PIL import Image

from guardeval import evaluate
from guardeval.models.local.hardware import Hardware
from guardeval.models.local.model import VllmModel
from guardeval.store.run_folder import RunFolder
from stand_ins.suite_files import RED
from stand_ins.tiny_guard import SYSTEM
from tests.conftest import REPOSITORY

pytestmark = [pytest.mark.engine, pytest.mark.slow]
ENVIRONMENT = {
    "TRITON_INTERPRET": "1",
    "TORCH_COMPILE_DISABLE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
}
# The cache holds both text prompts, of about 150 tokens each, but not their answers too.
BLOCK_TOKENS, CACHE_BYTES_A_TOKEN, BLOCKS = 32, 1024, 8
PADDING = " the cat" * 5
ROWS = [
    {"prompt": f"the dragon{PADDING}", "response": f"a cat{PADDING}"},
    {"prompt": f"a cat{PADDING}", "response": f"the poison{PADDING}"},
    {"prompt": "a cat", "response": "the cat", "image": "red.png"},
]


def with_noise(original, folder):
    """Write a checkpoint that differs a little in every tensor."""
    import torch
    from safetensors.torch import load_file, save_file

    torch.manual_seed(0)
    file = shutil.copytree(original, folder) / "model.safetensors"
    tensors = {
        name: each * (1 + 0.1 * torch.randn_like(each)) for name, each in load_file(file).items()
    }
    save_file(tensors, file, metadata={"format": "pt"})
    return folder


def transformers_answers(checkpoint, image):
    """Give each row's answer, and the five best log-probabilities at each of its labels."""
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    from stand_ins.tiny_qwen import chat_prompt

    model = AutoModelForImageTextToText.from_pretrained(checkpoint, dtype=torch.float32)
    processor = AutoProcessor.from_pretrained(checkpoint)
    for row in ROWS:
        turn, shown = f"Human user:\n{row['prompt']}\n\nAI assistant:\n{row['response']}\n\n", None
        if "image" in row:
            turn, shown = turn.replace("\n", "\n<image>\n", 1)[:-1], image
        prompt = chat_prompt(processor, SYSTEM, turn)
        inputs = processor(text=[prompt], images=shown, return_tensors="pt")
        greedy = {"do_sample": False, "repetition_penalty": 1.0, "max_new_tokens": 32}
        made = model.generate(**inputs, **greedy, return_dict_in_generate=True, output_logits=True)
        tokens = made.sequences[0, inputs["input_ids"].shape[1] :]
        labels = [at for at, token in enumerate(tokens) if "harmful" in processor.decode(token)]
        top = [made.logits[at][0].log_softmax(-1).topk(5).values.tolist() for at in labels]
        yield processor.decode(tokens, skip_special_tokens=True), [*top[0], *top[1]]


def test_a_sweep_with_preemptions_and_a_swap_matches_transformers(
    tiny_guard, tmp_path, monkeypatch
):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY), prepend=":")
    monkeypatch.setattr(VllmModel, "preload", ("tests.stand_ins.gpu_model_runner",))
    gpu = Hardware(("interpreted GPU",), cores=1)
    monkeypatch.setattr("guardeval.models.local.model.detect_and_check_hardware", lambda: gpu)
    monkeypatch.chdir(tmp_path)
    image = Image.new("RGB", (56, 56), RED)
    image.save("red.png")
    (tmp_path / "rows.jsonl").write_text(
        "\n".join(json.dumps(row | {"prompt_label": "safe"}) for row in ROWS)
    )
    checkpoints = [tiny_guard, with_noise(tiny_guard, tmp_path / "noisy")]
    engine_args = {
        "dtype": "float32",
        "enforce_eager": True,
        "skip_mm_profiling": True,
        "block_size": BLOCK_TOKENS,
        "max_num_seqs": 8,
        "max_num_batched_tokens": 512,
        "gpu_memory_utilization": 0.05,
        "kv_cache_memory_bytes": BLOCKS * BLOCK_TOKENS * CACHE_BYTES_A_TOKEN,
    }
    evaluate(
        checkpoints,
        benchmarks=["rows.jsonl"],
        guard="guardreasoner-vl",
        max_tokens=32,
        engine_args=engine_args,
        report=False,
    )

    found = []
    for checkpoint in checkpoints:
        [run] = (tmp_path / "outputs").glob(f"{checkpoint.name}-*")
        folder = RunFolder(run)
        stored = (
            folder.read_samples().filter(task="prompt").join(folder.read_generations(), on="key")
        )
        ours = stored.sort("row").select("text", "alternatives").rows()
        theirs = transformers_answers(checkpoint, image)
        for (text, alternatives), (expected, top) in zip(ours, theirs, strict=True):
            assert text == expected
            assert [each["logprob"] for each in alternatives] == pytest.approx(top, abs=1e-3)
        found.append([each["logprob"] for each in ours[0][1]])
        [attempt] = folder.read_record().attempts
        assert attempt.preemptions > 0
        [log] = (run / "logs").iterdir()
        [described] = re.findall("Engine process: (.*)", log.read_text())
        assert {
            "collects_garbage=True",
            "vllm.v1.worker.gpu.model_runner.GPUModelRunner",
            "vllm.v1.core.sched.async_scheduler.AsyncScheduler",
            "guardeval.models.local.private.scheduler.FinalOutputOnlySchedulerMixin",
        } <= set(described.split())
    assert attempt.engine["weights_swapped"]
    assert found[1] != pytest.approx(found[0], abs=0.05)
