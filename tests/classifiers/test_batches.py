import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardeval.models.batches import BatchSizeLimits, DynamicBatcher


def asked(answer, items, size, in_thread):
    async def ask_all():
        batches = DynamicBatcher(answer, size, in_thread)
        try:
            return await asyncio.gather(*(batches.enqueue(x, x[1], (x[2],)) for x in items))
        finally:
            batches.close()

    return asyncio.run(ask_all())


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 60), st.integers(0, 1)), max_size=30), st.booleans())
def test_each_input_gets_its_own_answer_from_a_batch_of_its_like(inputs, in_thread):
    items, seen = [(at, *each) for at, each in enumerate(inputs)], []

    def answer(batch):
        seen.append(batch)
        return [at for at, _, _ in batch]

    assert asked(answer, items, BatchSizeLimits(4, 50), in_thread) == list(range(len(items)))
    for batch in seen:
        _, lengths, shapes = zip(*batch, strict=True)
        assert len(batch) <= 4 and len(set(shapes)) == 1
        assert len(batch) == 1 or len(batch) * max(lengths) <= 50
    order = [(shape, -length) for batch in seen for _, length, shape in batch]
    assert order == sorted(order)


@pytest.mark.parametrize("in_thread", [False, True])
def test_a_failure_of_the_model_reaches_the_caller(in_thread):
    def answer(batch):
        raise MemoryError

    with pytest.raises(MemoryError):
        asked(answer, [(at, 9, 0) for at in range(9)], BatchSizeLimits(2, 50), in_thread)
