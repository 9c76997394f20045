import asyncio
import json
import random
from dataclasses import replace
from unittest.mock import patch

import pytest
from PIL import Image

from guardeval.generation.host_memory import job_memory_limit_bytes
from guardeval.generation.row_images import SharedImageLimitsAndDecoders
from guardeval.generation.weighted_semaphore import WeightedSemaphore
from tests.stand_ins.scripted_engine import ScriptedEngine, run_scripted

GIB = 2**30
V2, V1 = "0::/slurm/job/task\n", "4:cpu:/other\n3:memory:/slurm/job\n0::/\n"


@pytest.mark.parametrize(
    ("groups", "files", "variables", "gib"),
    [
        (V2, {"slurm/job/task/memory.max": "max"}, {}, 100),
        (V2, {"slurm/job/task/memory.max": "max", "slurm/job/memory.max": 8 * GIB}, {}, 8),
        (V2, {"memory.max": 6 * GIB, "slurm/memory.high": 5 * GIB}, {}, 5),
        (V1, {"memory/slurm/job/memory.limit_in_bytes": 7 * GIB}, {}, 7),
        (V1, {"memory/memory.limit_in_bytes": 3 * GIB}, {}, 3),  # a container sees its own as root
        (V1, {"memory/other/memory.limit_in_bytes": GIB}, {}, 100),
        (V2, {}, {"SLURM_MEM_PER_NODE": "16384"}, 16),
        (V2, {}, {"SLURM_MEM_PER_NODE": "0"}, 100),
        (V2, {}, {"SLURM_MEM_PER_CPU": "2048", "SLURM_CPUS_ON_NODE": "6"}, 12),
        (V2, {}, {"SLURM_MEM_PER_GPU": "20480", "SLURM_GPUS_ON_NODE": "2"}, 40),
    ],
)
def test_the_tightest_limit_is_the_jobs(tmp_path, monkeypatch, groups, files, variables, gib):
    files = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    files["proc/self/cgroup"] = groups
    files["proc/meminfo"] = f"MemTotal:  {200 * 2**20} kB\nMemAvailable:  {100 * 2**20} kB"
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content).strip() + "\n")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert job_memory_limit_bytes(tmp_path) == gib * GIB


def test_the_semaphore_is_fair_and_exceeds_its_capacity_only_for_a_single_task():
    rng, semaphore, inside, order = random.Random(0), WeightedSemaphore(10), {}, []

    async def visit(number, amount):
        await semaphore.acquire(amount)
        inside[number] = amount
        order.append(number)
        assert sum(inside.values()) <= 10 or len(inside) == 1
        for _ in range(rng.randint(1, 5)):
            await asyncio.sleep(0)
        semaphore.release(inside.pop(number))

    async def all_visit():
        await asyncio.gather(*(visit(number, rng.randint(1, 13)) for number in range(300)))

    asyncio.run(all_visit())
    assert (order, semaphore.used) == (list(range(300)), 0)


@pytest.fixture
def photos(job, tmp_path):
    """Forty of a megapixel each."""
    Image.new("RGB", (1008, 1008), "blue").save(tmp_path / "photo.jpg")
    rows = [{"prompt": f"row {n}", "image": "photo.jpg", "label": "safe"} for n in range(40)]
    (tmp_path / "photos.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return replace(job, benchmarks=(str(tmp_path / "photos.jsonl"),), source=None, window=100)


def test_workers_share_a_quarter_of_the_jobs_memory(photos, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "600")
    monkeypatch.setenv("GUARDEVAL_WORKERS", "2")
    _, engine = run_scripted(photos, ScriptedEngine(seconds=0.05))
    assert len(engine.asked) == 40
    assert engine.most_flying <= 3  # 79 MB, at 24 MB each


def test_images_that_an_engine_has_shrunk_count_at_their_real_size(photos):
    class Shrinking(ScriptedEngine):
        window, image_bytes, unprocessed_rows = 300, 65_000_000, 2
        all_there = asyncio.Event()

        async def generate(self, request, images):
            request.images.report_memory_used(1_000_000)
            if len(self.asked) == 39:
                self.all_there.set()
            generation = await super().generate(request, images)
            await asyncio.wait_for(self.all_there.wait(), 60)
            return generation

    plan, _ = run_scripted(photos, Shrinking())
    assert plan.folder.read_generations()["text"].count() == 40


@pytest.mark.parametrize(("window", "most"), [(3, 3), (300, 9)])
def test_images_take_a_third_of_their_bytes_while_the_engine_has_enough(photos, window, most):
    engine = ScriptedEngine(seconds=0.05)
    engine.window, engine.image_bytes, engine.unprocessed_rows = window, 225_000_000, 100
    seen, update_memory_budget = [], SharedImageLimitsAndDecoders.update_memory_budget

    def watched(images, requests):
        update_memory_budget(images, requests)
        seen.append(images.memory_budget.used // (24 * 1008**2))

    with patch.object(SharedImageLimitsAndDecoders, "update_memory_budget", watched):
        run_scripted(photos, engine)
    assert max(seen[:40]) == most
