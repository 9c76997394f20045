"""The options that `latency` adds to a job's."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from guardeval.errors import GuardevalError
from guardeval.options import Options, ensure_list, option

# A job's options that decide how a run is shared out, named or widened. None bears on a timing.
NOT_TIMED = ("shard", "retry_errors", "window", "data_parallel", "name", "perturb", "stream")
PRICE_UNITS = {
    "input": "a million prompt tokens",
    "output": "a million output tokens",
    "requests": "a thousand requests",
    "hour": "an hour of one GPU, or of a server",
}
_PRICE_HELP = "; ".join(f"{unit}= for {what}" for unit, what in PRICE_UNITS.items())


def _parse_price(given: Mapping[str, float] | Iterable[str]) -> dict[str, float]:
    """Read a mapping, or UNIT=AMOUNT texts, which commas may join."""
    texts = (
        [f"{k}={v}" for k, v in given.items()] if isinstance(given, Mapping) else ensure_list(given)
    )
    price: dict[str, float] = {}
    for pair in (part for text in texts for part in str(text).split(",")):
        unit, _, text = map(str.strip, pair.partition("="))
        try:
            amount = float(text.removeprefix("$"))
        except ValueError:
            amount = math.nan
        if unit not in PRICE_UNITS or unit in price or not 0 <= amount < math.inf:
            raise GuardevalError(
                f"--price {pair} repeats a unit or is not UNIT=AMOUNT, such as input=0.15:"
                f" write {_PRICE_HELP}."
            )
        price[unit] = amount
    return price


@dataclass(frozen=True, kw_only=True)
class LatencyOptions(Options):
    concurrency: tuple[int, ...] = option(
        (), "N", "Requests in flight: one measurement for each. Default: 1.", least=1, most=4096
    )
    rows: int | None = option(
        None, "N", "Rows to time. Default: 100, or four times the concurrency.", least=1
    )
    price: dict[str, float] = option(
        (), "UNIT=AMOUNT", f"{_PRICE_HELP}.", repeatable=True, parse=_parse_price
    )
