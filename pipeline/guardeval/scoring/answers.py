"""Reading each request's stored answer: its verdict, its probability and its status."""

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.guards import verdicts
from guardeval.guards.answer_rules import ClassScoreRule, VerdictParsingRule
from guardeval.guards.guard import Guard
from guardeval.guards.reasoning import add_answer_without_reasoning
from guardeval.guards.scores import (
    check_threshold_categories,
    scores_contradict_flags,
    verdicts_from_class_scores,
)
from guardeval.scoring.options.rules import Rules
from guardeval.scoring.probability import harmful_probability_from_logprobs
from guardeval.scoring.rows.changes import with_truncation_error_and_skip_changes
from guardeval.scoring.steps.frames import FLAGS
from guardeval.store.schema import ROW_KEY, one_row_per_request
from guardeval.suite import TASKS, Task

_VERDICT = pl.col("verdict")
_SCORES_CONTRADICT_FLAGS = (
    "The API's scores contradict its own flags, so they are not used as probabilities"
)


def parse_stored_answers(
    labelled: pl.DataFrame, generations: pl.DataFrame, guard: Guard, rules: Rules
) -> pl.DataFrame:
    """Give each request its generation, `verdict`, `probability`, `categories` and `status`."""
    requests = one_row_per_request(labelled.select(*ROW_KEY, "truth", "key", "requests"))
    if not guard.scores:
        check_threshold_categories(rules.thresholds, [])
    if guard.verdict:
        generations = add_answer_without_reasoning(generations, guard.verdict)
    stored = requests.join(generations.rename({"text": "output"}), on="key", how="left")
    if guard.scores:
        read = _verdicts_from_class_scores(stored, guard.scores, rules)
    elif guard.verdict:
        read = pl.concat(
            _verdicts_from_text(stored.filter(task=t), guard.verdict, t, rules) for t in TASKS
        )
    # A filter's block is an answer with no verdict, once the user has said what those mean.
    blocked = (pl.col("error_kind") == "filtered") & (rules.unparsed in ("harmful", "unharmful"))
    status = (
        pl.when(pl.col("key").is_null())
        .then(pl.lit("not_applicable"))
        .when(blocked)
        .then(pl.lit("unparsed"))
        .when(pl.col("error").is_not_null())
        .then(pl.lit("error"))
        .when(pl.col("finished_at").is_null())
        .then(pl.lit("missing"))
        .when(_VERDICT.is_null())
        .then(pl.lit("unparsed"))
        .otherwise(pl.lit("scored"))
    )
    truncated = pl.col("truncated").fill_null(False)
    return (
        with_truncation_error_and_skip_changes(read)
        .with_columns(truncated, status=status)
        .drop("alternatives")
    )


def _verdicts_from_text(
    rows: pl.DataFrame, verdict: VerdictParsingRule, task: Task, rules: Rules
) -> pl.DataFrame:
    answer, block = pl.col("answer"), rules.verdict == "result"
    with_alternatives = pl.when(pl.col("alternatives").is_not_null()).then(answer)
    # Lazily, so that polars runs a search once however many expressions use it.
    searched = rows.lazy().with_columns(
        word=verdicts.extract_verdict_word(verdict, task, answer, result_block=block),
        offset=pl.col("answer_start")
        + verdicts.verdict_byte_offset(verdict, task, with_alternatives, result_block=block),
        other=verdicts.extract_verdict_label(verdict, task, answer, result_block=not block),
        labels_disagree=verdicts.has_conflicting_verdicts(
            verdict, task, answer, result_block=block
        ),
    )
    rows = searched.collect().with_columns(
        verdict=pl.col("word").replace_strict(
            verdicts.label_by_verdict_word(verdict), default=None, return_dtype=pl.String
        )
    )
    first, result = map(pl.col, ("other", "verdict") if block else ("verdict", "other"))
    categories = pl.lit(None, pl.List(pl.String))
    if verdict.categories:
        categories = answer.str.extract_all(verdict.categories).list.unique(maintain_order=True)
    return rows.with_columns(
        probability=harmful_probability_from_logprobs(
            rows, verdict, strict=rules.borderline == "strict"
        ),
        categories=categories,
        conflict=(first != result).fill_null(False),
        no_result=first.is_not_null() & result.is_null(),
        may_be_reasoning=pl.col("may_be_reasoning") & _VERDICT.is_not_null(),
    ).drop("word", "offset", "other", "answer", "answer_start")


def _verdicts_from_class_scores(
    answers: pl.DataFrame, rule: ClassScoreRule, rules: Rules
) -> pl.DataFrame:
    if scores_contradict_flags(rule, answers):
        if rules.threshold is not None or rules.thresholds:
            raise GuardevalError(f"{_SCORES_CONTRADICT_FLAGS}: leave --threshold out.")
        warning = pl.concat_str(
            "warning", pl.lit(_SCORES_CONTRADICT_FLAGS), separator=". ", ignore_nulls=True
        )
        read = verdicts_from_class_scores(
            rule.model_copy(update={"threshold": "flags"}), answers
        ).with_columns(
            probability=pl.lit(None, pl.Float64),
            warning=pl.when(pl.col("scores").is_not_null()).then(warning).otherwise("warning"),
        )
    else:
        if rules.threshold is not None:  # so that the categories follow it too
            rule = rule.model_copy(update={"threshold": rules.threshold})
        read = verdicts_from_class_scores(rule, answers, rules.thresholds)
    read = read.with_columns(**dict.fromkeys(FLAGS, False))
    # Asked about one policy, a model's classes are only its words for yes and no.
    classes = pl.when(pl.col("policy").is_null()).then("categories")
    return read.with_columns(categories=classes)
