"""latency.json: how fast a run's model answers and what it costs, as last measured."""

from pathlib import Path
from time import time

from pydantic import BaseModel, Field, ValidationError

from guardeval.errors import GuardevalError
from guardeval.store.files import atomic_write

FILE = "latency.json"


class LatencyAtConcurrency(BaseModel):
    """The figures at one number of requests in flight. A row is one row's verdict on one task."""

    concurrency: int
    p50_ms: float  # from a row's first request to its last answer
    p95_ms: float
    requests_per_second: float
    rows_per_second: float | None = None  # fewer, where a row takes several requests
    cost_per_1000_rows: float | None = None
    rows: int = 0  # that were timed
    errors: int = 0  # rows with no answer, which are not timed
    prompt_tokens: float | None = None  # this and the next are means for a row
    output_tokens: float | None = None


class Latency(BaseModel):
    model: str = ""
    hardware: str
    measured_at: float = Field(default_factory=time)
    benchmarks: list[str] = []
    price: dict[str, float] = {}
    loads: list[LatencyAtConcurrency] = Field(min_length=1)  # by rising concurrency
    notes: list[str] = []

    @property
    def concurrency(self) -> int:
        """The lowest that was measured, whose times stand for the run."""
        return self.loads[0].concurrency

    @property
    def p50_ms(self) -> float:
        return self.loads[0].p50_ms

    @property
    def p95_ms(self) -> float:
        return self.loads[0].p95_ms

    @property
    def failed_fraction(self) -> float:
        """The share of the timed rows that got no answer, from 0 to 1."""
        load = self.loads[0]
        return load.errors / max(load.rows + load.errors, 1)

    @property
    def cost_per_1000_rows(self) -> float | None:
        """At the cheapest load, as a GPU is paid for whether it is busy or not."""
        costs = (each.cost_per_1000_rows for each in self.loads)
        return min((each for each in costs if each is not None), default=None)

    def write(self, run: Path) -> None:
        with atomic_write(run / FILE) as draft:
            draft.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


def read_latency_or_none(run: Path) -> Latency | None:
    path = run / FILE
    try:
        return Latency.model_validate_json(path.read_bytes()) if path.exists() else None
    except ValidationError as error:
        raise GuardevalError(f"{path} is damaged: delete it, and run latency again.") from error
