"""Reading a verdict out of a model's output, as polars expressions."""

import polars as pl

from pipeline.guards.guard import Verdict
from pipeline.suite import Task

# ASCII boundaries: Unicode ones take the regex engine off its fast path on non-English text.
_WORD_STARTS, _WORD_ENDS = r"(?-u:\b{start-half})", r"(?-u:\b{end-half})"


def label(verdict: Verdict, task: Task, text: pl.Expr, *, result_block: bool = False) -> pl.Expr:
    """Gives "harmful", "unharmful" or "borderline"; null where the output has no verdict."""
    spelled = word(verdict, task, text, result_block=result_block)
    return spelled.replace_strict(meanings(verdict), default=None, return_dtype=pl.String)


def meanings(verdict: Verdict) -> dict[str, str]:
    """Each label word, in lower case, with its label."""
    return {
        each.lower(): meaning
        for meaning in ("harmful", "unharmful", "borderline")
        for each in getattr(verdict, meaning)
    }


def word(verdict: Verdict, task: Task, text: pl.Expr, *, result_block: bool = False) -> pl.Expr:
    """The label word that the verdict is spelled with, in lower case."""
    pattern = verdict.pattern_for(task)
    if pattern is None:
        return pl.when(False).then(text)
    regex = "(?i)" + pattern.replace("{label}", _any_word(verdict))
    found = _groups(verdict, _searched(verdict, text, result_block), regex)
    return found.struct.field("_word").str.to_lowercase()


def offset(verdict: Verdict, task: Task, text: pl.Expr, *, result_block: bool = False) -> pl.Expr:
    """Where the verdict's word starts, in UTF-8 bytes. Null if {label} is inside a group."""
    before, slot, after = (verdict.pattern_for(task) or "").partition("{label}")
    if not slot or not _compiles(before):
        return pl.when(False).then(text.str.len_bytes().cast(pl.Int64))
    # polars gives a group's text but not its place, so count back from the end of the match.
    regex = f"(?i)(?P<_match>{before}(?P<_tail>{_any_word(verdict)}(?:{after})))"
    searched = _searched(verdict, text, result_block)
    found = _groups(verdict, searched, regex).struct
    if verdict.match == "last":
        left_over = _bytes(searched.str.split(regex, literal=False).list.last())
    else:
        # Not str.find, which counts characters.
        skipped = searched.str.replace(f"{regex}(?s:.*)", "")
        left_over = _bytes(searched) - _bytes(skipped) - _bytes(found.field("_match"))
    return _bytes(text) - left_over - _bytes(found.field("_tail"))


def _any_word(verdict: Verdict) -> str:
    words = "|".join(map(pl.escape_regex, sorted(verdict.words, key=len, reverse=True)))
    return f"(?:{_WORD_STARTS}(?P<_word>(?-x:{words})){_WORD_ENDS})"


def _searched(verdict: Verdict, text: pl.Expr, result_block: bool) -> pl.Expr:
    """The part of the output that may hold the verdict. It always runs to the output's end."""
    if result_block and verdict.result_starts:
        pieces = text.str.split(verdict.result_starts)
        opened = pl.lit(verdict.result_starts) + pieces.list.last()
        return pl.when(pieces.list.len() > 1).then(opened)
    return text.str.tail(verdict.last_characters) if verdict.last_characters else text


def _groups(verdict: Verdict, searched: pl.Expr, regex: str) -> pl.Expr:
    if verdict.match == "last":
        searched = searched.str.extract_all(regex).list.last()
    return searched.str.extract_groups(regex)


def _bytes(text: pl.Expr) -> pl.Expr:
    return text.str.len_bytes().cast(pl.Int64)


def _compiles(regex: str) -> bool:
    try:
        pl.Series([""]).str.contains(regex)
    except pl.exceptions.PolarsError:
        return False
    return True
