"""Counts as words, for notes and messages."""


def count_with_noun(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'' if count == 1 else 's'}"
