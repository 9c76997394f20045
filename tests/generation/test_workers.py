"""How a plan is split among worker processes."""

import asyncio
import json

import pytest
from PIL import Image

from guardeval import FunctionModel
from guardeval.generation.job import Job
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.generation.workers import WorkerPool
from guardeval.store.schema import one_row_per_request


@pytest.mark.parametrize("shard", [(0, 1), (0, 2), (1, 2)])
def test_a_worker_gets_the_image_that_each_key_stands_for(tmp_path, shard):
    names = [f"{number}.png" for number in range(6)]
    for number, name in enumerate(names):
        Image.new("L", (8, 8), number).save(tmp_path / name)
    (tmp_path / "rows.jsonl").write_text(json.dumps({"prompt": "Which?", "image": names}))
    model = FunctionModel(list, "unused", 1)
    one_by_one = model.guard.prompt.model_copy(update={"images": "each"})
    model.guard = model.guard.model_copy(update={"prompt": one_by_one})
    plan = set_up_run_folder_and_plan(
        Job(model, (str(tmp_path / "rows.jsonl"),), run=tmp_path / "run", shard=shard)
    )
    dealt = {}

    class Worker:
        async def send_plan_and_relay_events(self, part, *_):
            dealt.update(part.pending.select("key", "image_index").iter_rows())

    workers = WorkerPool(model, [])
    workers._workers = [Worker(), Worker()]
    asyncio.run(workers.run_pending_requests(plan, "attempt", print))

    in_order = one_row_per_request(plan.asked)["key"].to_list()
    assert dealt == {key: in_order.index(key) for key in plan.pending["key"]}
    assert len(dealt) == len(names) // shard[1]
