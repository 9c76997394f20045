"""What --precision returns, prints and stores: the runs' scores and ranking, with their cost."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from guardeval.reporting.formats.choice import render_in_format
from guardeval.reporting.formats.spreadsheets import write_text_atomically
from guardeval.reporting.formats.table import Table, TableEntry, format_with_interval
from guardeval.reporting.layouts.comparison_tables import ranking_table
from guardeval.reporting.layouts.score_tables import score_tables
from guardeval.reporting.layouts.sections import name_with_metric_unless_f1
from guardeval.scoring.results.cells import ERRORS_ALLOWED, Average
from guardeval.scoring.results.comparison import Ranking
from guardeval.scoring.results.figures import Figure, result_as_json_dict, value_low_high_attributes
from guardeval.scoring.results.scores import Scores
from guardeval.terminal import say

_FILE_FORMATS = {".json": "json", ".csv": "csv", ".md": "markdown"}


@dataclass(frozen=True)
class Estimate:
    """One model's figure on all rows, as far as its sample shows it."""

    name: str
    model: str
    run: str  # its folder
    file: str  # where the estimates are stored there
    rank: int | None
    figures: dict[str, Figure]  # `figure`, and `delta` from the best on the rows that both answered
    tied_with_best: bool
    dropped: bool  # it was clearly behind before it reached the precision
    requests: int  # in the sample, whether generated now or earlier
    full_requests: int
    rows: int  # in the sample, counted once for each task
    unparsed: int
    errors: int
    averages: list[Average]
    scores: Scores = field(repr=False)  # with an estimate for each cell

    figure, low, high = value_low_high_attributes("figure")
    delta, delta_low, delta_high = value_low_high_attributes("delta")

    @property
    def complete(self) -> bool:
        return self.figure is not None and self.errors <= ERRORS_ALLOWED * self.rows

    def metrics(self) -> dict[str, float]:
        """Give the figures under the names of `Scores.metrics()`, with `estimate/` before each."""
        found = self.scores.metrics() if self.complete else {}  # a tracker cannot show a caveat
        found |= {"requests": self.requests, "errors": self.errors, "unparsed": self.unparsed}
        return {f"estimate/{key.removeprefix('estimate/')}": float(x) for key, x in found.items()}


@dataclass(frozen=True)
class Estimates:
    precision: float  # the half-width that was asked for, in points
    models: list[Estimate]  # in the order given
    order: Ranking

    @property
    def ranking(self) -> list[Estimate]:
        """The models, the best first."""
        by_name = {each.name: each for each in self.models}
        return [by_name[place.run] for place in self.order.places]

    @property
    def complete(self) -> bool:
        """Whether no model had errors on more of its sample than a full run may have."""
        return all(each.complete for each in self.models)


def save_and_print_estimates(estimates: Estimates, format: str | None = None) -> None:
    """Write the estimates to each run's folder. With a `format`, print them too."""
    for suffix, file_format in _FILE_FORMATS.items():
        text = render_estimates(estimates, file_format)
        for each in estimates.models:
            write_text_atomically(text, Path(each.file).with_suffix(suffix))
    if format:
        print(render_estimates(estimates, format), end="", flush=True)
        elsewhere = ", and in each other run's folder" if len(estimates.models) > 1 else ""
        say(f"The estimate is in {estimates.ranking[0].file}, .csv and .md{elsewhere}.")


def render_estimates(estimates: Estimates, format: str) -> str:
    ranking = estimates.order
    about: dict[str, Any] = {"estimate": True, "measure": ranking.measure, "metric": ranking.metric}
    fields = about | {
        "precision": estimates.precision,
        "rules": estimates.models[0].scores.rules,
        "models": list(map(result_as_json_dict, estimates.models)),
        "notes": ranking.notes,
        "complete": estimates.complete,
    }
    records = [
        about | result_as_json_dict(x) | {"notes": " ".join(ranking.notes)}
        for x in estimates.ranking
    ]
    for record in records:
        del record["averages"], record["file"]
    return render_in_format(
        format, fields=fields, records=records, tables=_lay_out_estimates(estimates)
    )


def _lay_out_estimates(estimates: Estimates) -> list[Table]:
    ranking, found = estimates.order, estimates.ranking
    measure = name_with_metric_unless_f1(ranking.measure, ranking.metric)
    shares = [f"{each.requests / each.full_requests:.0%}" for each in found]
    if len(found) == 1:
        [only] = found
        result = (
            f"{measure}: {format_with_interval(only.figures['figure'])}, from {only.requests:,} of"
            f" {only.full_requests:,} requests ({shares[0]})."
        )
        title = f"Estimate from a sample: {only.name}"
        return [
            Table.from_title_and_notes(title, [result, *ranking.general_notes]),
            *score_tables(only.scores),
        ]
    table = ranking_table(ranking)
    rows = [
        [name._replace(text=name.text + " *" * each.dropped), *entries, TableEntry(share)]
        for (name, *entries), each, share in zip(table.rows, found, shares, strict=True)
    ]
    stopped = "* Stopped early because it was clearly behind, so its interval is wider."
    notes = [*[stopped] * any(each.dropped for each in found), *table.notes]
    title = f"Estimated ranking from a sample, by {measure}"
    return [Table(title, [*table.headings, "Requests"], rows, notes)]
