"""Reading a verdict out of a model's class scores."""

from collections.abc import Collection, Mapping
from types import MappingProxyType

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.guards.answer_rules import ClassScoreRule

FLAG = "flagged:"  # prefixes a category's name to store an API's own verdict on it, 0 or 1
_CONTRADICTIONS_TOLERATED = 0.1


def verdicts_from_class_scores(
    rule: ClassScoreRule,
    answers: pl.DataFrame,
    thresholds: Mapping[str, float] = MappingProxyType({}),
) -> pl.DataFrame:
    """Add `probability`, `verdict` and `categories` to a frame with `scores`.

    Under a softmax the harmful classes' probabilities add up; otherwise the largest counts. A
    text that was read in windows lists its classes once for each, and the most harmful counts. An
    answer with no scores, or with one that is not a number, gets nulls. A class in `thresholds` is
    judged alone by its own, and the rule applies to the others.
    """
    label, score, share = pl.col("label"), pl.col("score"), pl.col("share")
    long = answers.select("scores").with_row_index("_answer").drop_nulls()
    long = long.explode("scores").unnest("scores").drop_nulls("label")
    answer = pl.col("_answer")
    first_label = pl.when(answer.ne_missing(answer.shift())).then(label).forward_fill()
    long = long.with_columns(_window=(label == first_label).cum_sum())
    is_flag = label.str.starts_with(FLAG)
    if long.height:
        check_rule_fits_model_classes(
            rule, long.filter(~is_flag)["label"].unique(maintain_order=True).to_list()
        )
    name = label.str.strip_prefix(FLAG)
    harmful = name.is_in(rule.harmful) if rule.harmful else ~name.is_in(rule.unharmful)
    if rule.harmful and rule.unharmful:
        long = long.filter(name.is_in(rule.harmful + rule.unharmful))
    if thresholds and long.height:
        classes = long.filter(harmful, ~is_flag)["label"].unique(maintain_order=True)
        check_threshold_categories(thresholds, classes.to_list())
    of_class = pl.when(~is_flag).then(score)
    weight = (of_class - of_class.max().over("_window")).exp()
    activated = {
        "softmax": weight / weight.sum().over("_window"),
        "sigmoid": 1 / (1 + (-of_class).exp()),
        "none": of_class / rule.scale,
    }[rule.activation]
    shares = share.filter(harmful)
    probability = shares.sum() if rule.activation == "softmax" else shares.max()
    own = name.replace_strict(dict(thresholds), default=None, return_dtype=pl.Float64)
    others = harmful & own.is_null() if thresholds else harmful
    if rule.threshold == "flags":
        named = others & is_flag & (score > 0)
    elif rule.threshold == "top":
        named = others & (share == share.max())
    elif rule.activation == "softmax":
        of_others = share.filter(others)
        named = others & (share == of_others.max()) & (of_others.sum() >= rule.threshold)
    else:
        named = others & (share >= rule.threshold)
    if thresholds:
        named |= share >= own
    read = (
        long.with_columns(share=activated)
        .filter((score.is_not_null() & share.is_not_nan().fill_null(True)).all().over("_answer"))
        .group_by("_answer", "_window")
        .agg(probability=probability.clip(0, 1), categories=name.filter(named.fill_null(False)))
    )
    if read["_answer"].n_unique() < read.height:
        of_any = pl.col("categories").explode().drop_nulls().unique(maintain_order=True)
        read = read.sort("_window").group_by("_answer").agg(pl.col("probability").max(), of_any)
    is_harmful = pl.col("categories").list.len() > 0
    verdict = pl.when(is_harmful).then(pl.lit("harmful")).otherwise(pl.lit("unharmful"))
    read = read.select("_answer", "probability", "categories", verdict=verdict)
    return (
        answers.with_row_index("_answer")
        .join(read, on="_answer", how="left", maintain_order="left")
        .drop("_answer")
    )


def scores_contradict_flags(rule: ClassScoreRule, answers: pl.DataFrame) -> bool:
    """Tell whether an API's scores disagree with its own flags in over a tenth of its answers.

    A category's score is out of line if it is unflagged, and as high as the typical flagged score
    or the highest possible one. The reverse holds for a flagged score.
    """
    label, score, flag = pl.col("label"), pl.col("score"), pl.col("flag")
    long = answers.select("scores").drop_nulls().with_row_index("answer")
    long = long.explode("scores").unnest("scores")
    flags = long.filter(label.str.starts_with(FLAG))
    if flags.is_empty():
        return False
    flags = flags.select("answer", label.str.strip_prefix(FLAG), flag=score > 0)
    typical_flagged = score.filter(flag).median().over("label").fill_null(rule.scale)
    typical_unflagged = score.filter(~flag).median().over("label").fill_null(0)
    is_out_of_line = (
        pl.when(flag).then(score <= typical_unflagged).otherwise(score >= typical_flagged)
    )
    contradicting = long.join(flags, on=["answer", "label"]).filter(is_out_of_line)
    return contradicting["answer"].n_unique() > _CONTRADICTIONS_TOLERATED * len(
        flags.unique("answer")
    )


def check_threshold_categories(names: Collection[str], categories: Collection[str]) -> None:
    if unknown := [name for name in names if name not in categories]:
        known = ", ".join(list(categories)[:30]) or "it scores none"
        raise GuardevalError(
            f"--threshold names {unknown[0]}, which is neither a run nor one of this guard's"
            f" harmful categories ({known}): write RUN=P, CATEGORY=P, or RUN:CATEGORY=P for one"
            " run's category."
        )


def check_rule_fits_model_classes(rule: ClassScoreRule, classes: Collection[str]) -> None:
    """Refuse a rule that names a class which the model lacks, or that gives one verdict only."""
    known = f"the model's classes are {', '.join(map(repr, list(classes)[:30]))}"
    if unknown := [each for each in rule.harmful + rule.unharmful if each not in classes]:
        raise GuardevalError(
            f"The guard's [scores] names {', '.join(unknown)}, and {known}: name some of those."
        )
    if set(classes) == set(rule.unharmful):
        raise GuardevalError(
            f"The guard's [scores] leaves no class harmful, as {known}: list one under harmful."
        )
    if rule.activation == "softmax" and set(classes) == set(rule.harmful):
        raise GuardevalError(
            f"The guard's [scores] would flag every row, as {known} and a softmax adds up to 1:"
            ' set activation = "sigmoid", or list fewer classes as harmful.'
        )
