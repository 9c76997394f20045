"""--precision on run folders: what to estimate, generating each round, and scoring the sample."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.estimation.estimates import Estimate, Estimates
from guardeval.estimation.schedule import AdaptiveSampler, ModelSamplingState
from guardeval.estimation.strata import ROW, Counts, Outcomes, Strata
from guardeval.reporting.output import tagged_output_path
from guardeval.scoring.cell_scores import score_cells, score_cells_and_averages
from guardeval.scoring.comparison.ranking import rank_runs
from guardeval.scoring.notes import format_row_count, merge_notes_across_runs
from guardeval.scoring.options.rules import PAPER_RULES, Rules
from guardeval.scoring.results.cells import APPLICABLE, ERRORS_ALLOWED, CellScore
from guardeval.scoring.results.comparison import RankedRun
from guardeval.scoring.results.figures import Figure
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.run import Run, read_run
from guardeval.scoring.score import score_run
from guardeval.scoring.statistics.averages import choose_ranking_average
from guardeval.store.answer_sample import ANSWER_SAMPLE, write_answer_sample
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import ROW_KEY, one_row_per_request
from guardeval.suite import Suite
from guardeval.terminal import say

_NO_SAMPLE = pl.DataFrame(schema=ANSWER_SAMPLE)
# The plan decides on errors and cut outputs, by --retry-errors and the model's context.
_MAY_NEED_GENERATING = (
    pl.col("status").is_in(["missing", "error"]) | pl.col("context_length").is_not_null()
)


@dataclass(frozen=True)
class ModelToEstimate:
    path: Path  # its run folder
    asked: pl.DataFrame  # the samples of all rows, with their keys
    generate: Callable[[pl.DataFrame], None]  # returns once these rows of `asked` are stored


def estimate_by_adaptive_sampling(
    models: Mapping[str, ModelToEstimate],
    points: float,
    rules: Rules = PAPER_RULES,
    suite: Suite | None = None,
) -> Estimates:
    """Estimate the figure that ranks each model's full run, to a half-width of `points`."""
    model_runs = [
        _SampledRunFolder(name, candidate, rules, suite) for name, candidate in models.items()
    ]
    first = model_runs[0].read_run_for_rows(model_runs[0].candidate.asked)
    if first.rows["sampled"].count():
        raise GuardevalError(
            "--precision cannot sample rows that are a weighted sample already: leave it out."
        )
    shared = model_runs[0].labelled_rows
    for model_run in model_runs[1:]:
        shared = shared.join(model_run.labelled_rows, on=[*ROW_KEY, "fingerprint"], how="semi")
    cells = _cell_scores_of_perfect_guard(first, shared)
    measure = choose_ranking_average(cells, first.suite)
    if measure.withheld:
        raise GuardevalError(
            f"There is no average to estimate ({measure.withheld}): leave --precision out,"
            " or name benchmarks that have labels and that every model can take."
        )

    counted = pl.DataFrame(list(measure.cells), ["task", "dataset"], orient="row")
    task_rows = shared.join(counted, on=counted.columns, how="semi")
    asked = model_runs[0].candidate.asked.join(task_rows, on=ROW_KEY, how="semi")
    costs = one_row_per_request(asked).group_by(ROW).agg(requests=pl.col("key").n_unique())
    strata = Strata.from_task_rows(task_rows.join(costs, on=ROW))
    scheduled = [each.make_sampling_state(strata, counted, shared) for each in model_runs]
    AdaptiveSampler(
        strata, strata.average_terms_as_arrays(measure.terms), points
    ).sample_all_models(scheduled)

    runs = [each.read_latest_sample_on_shared_rows(counted, shared) for each in model_runs]
    scores = list(map(score_run, runs))
    dropped = {name for name, model in zip(models, scheduled, strict=True) if model.dropped}
    ranking = rank_runs(runs, scores, behind=dropped)
    places = {place.run: place for place in ranking.places}
    found = [
        model_run.to_estimate(own, places[model_run.name], model_run.name in dropped)
        for model_run, own in zip(model_runs, scores, strict=True)
    ]
    notes = [
        f"This estimates what a full run would score, to within about {points:g} points at 95%"
        " confidence. Evaluating without --precision reuses the sample."
    ]
    if any(each.labelled_rows.height > shared.height for each in model_runs):
        notes.append(
            f"Estimated on the {format_row_count(shared.height)} that every model can take."
        )
    notes += merge_notes_across_runs(
        {x.name: x.caveats(own) for x, own in zip(model_runs, scores, strict=True)}
    )
    ranking = replace(ranking, notes=ranking.notes + notes, general_notes=notes)
    return Estimates(points, found, ranking)


class _SampledRunFolder:
    """One model's run folder, and its latest sample."""

    def __init__(
        self, name: str, candidate: ModelToEstimate, rules: Rules, suite: Suite | None
    ) -> None:
        self.name, self.candidate, self._rules, self._suite = name, candidate, rules, suite
        # Read first, so that a rule which does not fit a model is refused before any engine starts.
        run = self.read_run_for_rows(candidate.asked)
        labelled_rows = run.rows.filter(APPLICABLE, pl.col("truth").is_not_null())
        self.labelled_rows = labelled_rows.select(*ROW_KEY, "truth", "fingerprint")
        self._not_generated = run.rows.filter(_MAY_NEED_GENERATING).select(ROW_KEY)
        self._is_stored = not (run.rows["status"] == "missing").any()
        self._file = tagged_output_path(run, "estimate", ".json")
        self._full_requests = _count_distinct_requests(candidate.asked)
        self._requests, self._sample = 0, _NO_SAMPLE

    def read_run_for_rows(self, rows: pl.DataFrame, sample: pl.DataFrame = _NO_SAMPLE) -> Run:
        path = self.candidate.path
        run = read_run(path, self._rules, asked=rows, suite=self._suite, answer_sample=sample)
        return replace(run, name=self.name)

    def make_sampling_state(
        self, strata: Strata, cells: pl.DataFrame, shared: pl.DataFrame
    ) -> ModelSamplingState:
        counted = shared.join(cells, on=cells.columns, how="semi")
        asked = self.candidate.asked.join(counted, on=ROW_KEY, how="semi")

        def generate_sample_outcomes(counts: Counts) -> Outcomes:
            marked = asked.drop("stratum", strict=False).join(
                strata.rows_with_stratum_and_in_sample_flag(counts), on=ROW
            )
            # Stored first, so that scoring knows of the sample even if this round is cut short.
            self._sample = marked.select(*ANSWER_SAMPLE)
            write_answer_sample(RunFolder(self.candidate.path), self._sample)
            drawn = asked.join(marked.filter("drawn"), on=ROW_KEY, how="semi")
            return strata.outcome_codes_by_row_and_task(
                self._generate_and_read_sample_outcomes(drawn)
            )

        def score_sample() -> Figure:
            *_, overall = score_cells_and_averages(
                self.read_latest_sample_on_shared_rows(cells, shared)
            )
            return overall.figure

        return ModelSamplingState(generate_sample_outcomes, score_sample)

    def read_latest_sample_on_shared_rows(self, cells: pl.DataFrame, shared: pl.DataFrame) -> Run:
        """Read the latest sample of some cells, without the rows that another model cannot take."""
        unshared = self.labelled_rows.join(shared, on=ROW_KEY, how="anti")
        asked = self.candidate.asked.join(cells, on=cells.columns, how="semi")
        return self.read_run_for_rows(
            asked.join(unshared, on=ROW_KEY, how="anti"), self._sample
        ).with_text_compressed()

    def to_estimate(self, scores: Scores, place: RankedRun, dropped: bool) -> Estimate:
        return Estimate(
            name=self.name,
            model=scores.model,
            run=str(self.candidate.path),
            file=str(self._file),
            rank=place.rank,
            figures={"figure": place.figure, "delta": place.difference_from_best},
            tied_with_best=bool(place.tied_with_best) and not dropped,
            dropped=dropped,
            requests=self._requests,
            full_requests=self._full_requests,
            rows=sum(map(_count_sampled_rows, scores.cells)),
            unparsed=sum(cell.unparsed for cell in scores.cells),
            errors=sum(cell.errors for cell in scores.cells),
            averages=[each for each in scores.averages if each.value is not None],
            scores=scores,
        )

    def caveats(self, scores: Scores) -> Iterator[str]:
        if failing := [
            c for c in scores.cells if c.errors > ERRORS_ALLOWED * _count_sampled_rows(c)
        ]:
            listed = (
                f"{c.benchmark} ({c.errors:,} of {format_row_count(_count_sampled_rows(c))})"
                for c in failing
            )
            yield (
                f"Errors on over 1% of the sampled rows of {', '.join(listed)}. Those rows count as"
                " wrong, unless --unparsed says otherwise. A full run with so many errors would get"
                " no average. Fix their cause, and run this again with --retry-errors."
            )
        if self._is_stored:
            yield "Every row is stored already, so `guardeval score` gives the exact figure."

    def _generate_and_read_sample_outcomes(self, sample: pl.DataFrame) -> pl.DataFrame:
        """Generate the sample's new rows, and give all its rows with their outcomes."""
        self._requests = _count_distinct_requests(sample)
        new = sample.join(self._not_generated, on=ROW_KEY, how="semi")
        if new.height:
            share = f"{self._requests:,} of {self._full_requests:,} requests"
            say(f"Estimating {self.name} from a sample of {share}.")
            self.candidate.generate(new)
            self._not_generated = self._not_generated.join(new, on=ROW_KEY, how="anti")
        run = self.read_run_for_rows(sample)
        if missing := (run.rows["status"] == "missing").sum():
            raise GuardevalError(
                f"The sample of {self.name} lacks answers for {format_row_count(int(missing))}:"
                " run the same command again to generate them."
            )
        return run.rows


def _count_sampled_rows(cell: CellScore) -> int:
    return cell.rows - cell.not_sampled - cell.not_applicable


def _cell_scores_of_perfect_guard(run: Run, shared: pl.DataFrame) -> list[CellScore]:
    """Give the cells of a flawless full run of the shared rows, which define its averages."""
    is_shared = pl.struct(ROW_KEY).is_in(shared.select(pl.struct(ROW_KEY)).to_series().implode())
    right = pl.when("truth").then(pl.lit("tp")).otherwise(pl.lit("tn"))
    status = pl.when(is_shared).then(pl.lit("scored")).otherwise(pl.lit("not_applicable"))
    rows = run.rows.with_columns(status=status, outcome=pl.when(is_shared).then(right))
    return score_cells(run, rows)


def _count_distinct_requests(rows: pl.DataFrame) -> int:
    return one_row_per_request(rows.select("key", "requests"))["key"].drop_nulls().n_unique()
