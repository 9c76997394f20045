"""What `tune` prints, in each `--format`."""

import json
from collections.abc import Iterator, Sequence

from guardeval.reporting.formats.choice import render_in_format
from guardeval.reporting.formats.table import NOTHING, Table, format_number, format_with_interval
from guardeval.reporting.layouts.result_tables import lay_out_standalone_result_table
from guardeval.scoring.results.figures import result_as_json_dict
from guardeval.tuning.choices import MESSAGES
from guardeval.tuning.groups import GROUPS
from guardeval.tuning.results import Choice, TaskRecommendation, Tuning

_PAIRS_SHOWN = 3


def render_tuning(tuning: Tuning, format: str) -> str:
    return render_in_format(
        format,
        fields=result_as_json_dict(tuning),
        records=_tuning_csv_rows(tuning),
        tables=list(_tuning_tables(tuning)),
    )


def _tuning_tables(tuning: Tuning) -> Iterator[Table]:
    """Give every task's answer first, and then the figures behind each."""
    by_task = {a.task: [c for c in tuning.choices if c.task == a.task] for a in tuning.tasks}
    for answer in tuning.tasks:
        yield Table.from_title_and_notes(
            _recommendation_title(answer, by_task[answer.task][0]), answer.summary
        )
    for task, choices in by_task.items():
        shown = [each for each in choices if each.kind == "single" or each.unbeaten]
        better = [each for each in choices if each.real_gain or each is choices[0]][:_PAIRS_SHOWN]
        shown = [each for each in choices if each in shown or each in better]
        yield _choices_table(tuning, choices, shown)
        costed = [
            e for e in shown if e.band or e.p50_ms is not None or tuning.base_rate is not None
        ]
        if costed:
            yield _cost_and_base_rate_table(tuning, costed)
        yield from lay_out_standalone_result_table(
            GROUPS, [each for each in tuning.groups if each.task == task]
        )
    yield Table.from_title_and_notes("Notes", tuning.notes)


def _recommendation_title(answer: TaskRecommendation, best: Choice) -> str:
    if answer.recommended:
        return f"Recommended: {best.name}, for {answer.task}s"
    return f"Nothing is recommended for {answer.task}s"


def _choices_table(tuning: Tuning, choices: Sequence[Choice], shown: Sequence[Choice]) -> Table:
    columns = {
        "Recall": [format_with_interval(each.figures["recall"]) for each in shown],
        "FPR": [_format_fpr(each) for each in shown],
        "Threshold": [_format_thresholds(each) for each in shown],
    }
    notes = list(_guard_pair_notes(choices, shown))
    if not all(each.within_limit for each in shown):
        notes.append(f"! These rows do not show that its FPR is under {tuning.max_fpr:g}%.")
    if not all(each.fast_enough for each in shown):
        notes.append(f"~ Slower than {tuning.max_ms:g} ms at the 95th percentile.")
    title = f"The choices for {shown[0].task}s, at an FPR under {tuning.max_fpr:g}%"
    return Table.from_columns(title, map(_choice_name_with_footnote_marks, shown), columns, notes)


def _cost_and_base_rate_table(tuning: Tuning, shown: Sequence[Choice]) -> Table:
    columns = {
        "Escalated": [f"{each.escalated:.1f}%" if each.band else NOTHING for each in shown],
        "p50 ms": [format_number(each.p50_ms, ",.1f") for each in shown],
        "p95 ms": [format_number(each.p95_ms, ",.1f") for each in shown],
        "Cost": [format_number(each.cost, ".3g") for each in shown],
    }
    title, notes = f"What each choice for {shown[0].task}s takes to run", []
    if tuning.base_rate is not None:
        title = f"On {MESSAGES:,} {shown[0].task}s, {tuning.base_rate:g}% of them harmful"
        columns = {
            "Precision": [_format_precision(each) for each in shown],
            "Flags": [format_number(each.flags, ",.0f") for each in shown],
            "Misses": [format_number(each.misses, ",.0f") for each in shown],
        } | columns
    if any(each.band for each in shown):
        notes.append("Escalated is the share of rows that the first guard sends to the second.")
    if any(each.cost is not None for each in shown):
        notes.append("Cost is for 1,000 rows, at the prices that guardeval latency was given.")
    if any(each.unbeaten for each in shown):
        notes.append("* No other choice within the limits is as good in recall, time and cost.")
    if any(each.p50_ms is not None and each.kind != "single" for each in shown):
        notes.append("A pair's latency and cost are computed from its two runs, not measured.")
    return Table.from_columns(title, map(_choice_name_with_footnote_marks, shown), columns, notes)


def _format_fpr(choice: Choice) -> str:
    """Give two decimals, since a limit may be as low as 0.1%."""
    figure = choice.figures["false_positive_rate"]
    return NOTHING if None in figure else "{:.2f} ({:.2f}, {:.2f})".format(*figure)


def _format_precision(choice: Choice) -> str:
    """Give it with its interval, which is wide where harm is rare, unless an end is undefined."""
    figure = choice.figures["precision"]
    return format_number(figure.value, ".1f") if None in figure else format_with_interval(figure)


def _guard_pair_notes(choices: Sequence[Choice], shown: Sequence[Choice]) -> Iterator[str]:
    if not (pairs := [each for each in choices if each.kind != "single"]):
        return
    if pairs[0].real_gain:
        gain = format_with_interval(pairs[0].figures["gain"])
        yield f"The best pair has {gain} points more recall than the best single run."
    else:
        yield "No pair of guards is clearly better than the best single one."
    if len(shown) < len(choices):
        yield "--format json lists every pair that was tried."


def _choice_name_with_footnote_marks(choice: Choice) -> str:
    marks = "*" * bool(choice.unbeaten) + "!" * (not choice.within_limit)
    return f"{choice.name} {marks}{'~' * (not choice.fast_enough)}".rstrip()


def _format_thresholds(choice: Choice) -> str:
    texts = [NOTHING if each is None else str(each) for each in choice.thresholds]
    if choice.band:
        texts[0] = f"{choice.band[0]} to {choice.band[1] or 'top'}"
    return ", ".join(texts)


def _tuning_csv_rows(tuning: Tuning) -> Iterator[dict[str, object]]:
    for answer in tuning.tasks:
        notes = " ".join([*answer.summary, *tuning.notes])
        choices = [each for each in tuning.choices if each.task == answer.task]
        for choice in choices:
            lists = {
                name: json.dumps(getattr(choice, name), ensure_ascii=False)
                for name in ("runs", "thresholds", "band")
            }
            recommended = answer.recommended and choice is choices[0]
            about = {"table": "choices", "recommended": recommended, "notes": notes}
            yield result_as_json_dict(choice) | lists | about
    for group in tuning.groups:
        yield result_as_json_dict(group) | {"table": GROUPS.name}
