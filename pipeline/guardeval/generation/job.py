"""What the user asked for one model: the options of `generate`, and those that `eval` adds."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from guardeval.errors import GuardevalError
from guardeval.models.setup import CHANGES_OUTPUTS, EngineOptions
from guardeval.options import Options, option

if TYPE_CHECKING:
    from guardeval.models.interface import Model


def _parse_shard(shard: str | tuple[int, int]) -> tuple[int, int]:
    text = "/".join(map(str, shard)) if isinstance(shard, tuple) else str(shard)
    found = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not found or int(found[1]) >= int(found[2]):
        raise GuardevalError(f"--shard {text} is not I/N with I from 0 to N-1: write, say, 0/4.")
    return int(found[1]), int(found[2])


@dataclass(frozen=True, kw_only=True)
class RequestOptions(Options):
    """The options that change what the model is sent, and so each request's key."""

    HEADING = CHANGES_OUTPUTS

    policy: tuple[Path, ...] = option(
        (),
        "FILE",
        "Your policy, for a guard that takes one. Several are run and ranked.",
    )
    ignore_policy: bool = option(
        False, "", "Let a guard that takes no policy judge rows that have their own."
    )
    max_tokens: int | None = option(None, "N", "New tokens. Default: the guard's.", least=1)
    max_pixels: int | None = option(None, "N", "Shrink larger images to this area.", least=1)
    stop_repetition: bool = option(False, "", "End an output that loops.")
    stop_at_verdict: bool = option(False, "", "Skip the explanation that follows a verdict.")
    temperature: float | None = option(None, "T", "Default: 0 (greedy), or 1 with --votes.")
    seed: int | None = option(None, "N", "For sampling. Default: 0.")
    votes: int | None = option(None, "N", "Sample N answers, and score their majority.", least=1)


@dataclass(frozen=True)
class Job(RequestOptions, EngineOptions):
    HEADING = "Options"

    model: "str | Model" = ""  # `jobs_by_model_and_policy` sets it
    benchmarks: tuple[str, ...] = option(
        (), "NAME|FILE", "Built in, or your own. Default: the whole suite.", flag="--benchmark"
    )
    _: KW_ONLY
    suite: str | None = option(
        None, "NAME|FILE", "The benchmarks and their averages. Default: guardreasoner-vl."
    )
    source: Path | None = option(None, "FOLDER", "Local copies, in place of downloads.")
    limit: int | None = option(None, "N", "N rows a benchmark file, in a seeded order.", least=1)
    split: Literal["dev", "test"] | None = option(
        None,
        "",
        "A fixed half of the rows: read dev as you edit a policy, and hold test out.",
    )
    run: Path | None = option(None, "FOLDER", "Default: outputs/<model>-<hash of settings>.")
    name: tuple[str, ...] = option((), "TEXT", "A short name for tables: one for each run.")
    guard: str | None = option(None, "NAME|FILE", "How to ask the model and read its answers.")
    shard: tuple[int, int] = option(
        "0/1",
        "I/N",
        "Generate only share I of N, counted from 0.",
        parse=_parse_shard,
        spell=lambda shard: ["{}/{}".format(*shard)],
    )
    perturb: tuple[str, ...] = option(
        (), "NAME|all", "Also ask about variants of each row, such as typos or lookalikes."
    )
    stream: int | None = option(
        None, "WORDS", "Also ask about each response as it grows, every so many words.", least=1
    )
    retry_errors: bool = option(False, "", "Run error rows again.")
    window: int | None = option(
        None,
        "N",
        "Requests in flight. Default: 1.5 batches for a local model, and 8 to 64 for a hosted one.",
        least=1,
        heading=EngineOptions.HEADING,
    )

    @property
    def policy_file(self) -> Path | None:
        """The policy of a job that is one run."""
        if len(self.policy) > 1:
            raise GuardevalError("Only eval and submit take several policies: give --policy once.")
        return self.policy[0] if self.policy else None

    @property
    def engine_options(self) -> EngineOptions:
        return EngineOptions(
            **{each.name: getattr(self, each.name) for each in EngineOptions.declared_options()}
        )

    @property
    def run_display_name(self) -> str | None:
        return self.name[0] if self.name else None

    def to_cli_arguments(self) -> list[str]:
        """Give the arguments of `guardeval generate`, which people can read and rerun."""
        return [str(self.model), *super().to_cli_arguments()]

    def single_run_job_for_model(self, model: "str | Path | Model") -> Self:
        """Make the job of a command that has one run."""
        return replace(
            self, policy=tuple(filter(None, [self.policy_file]))
        ).jobs_by_model_and_policy([model])[0]

    def jobs_by_model_and_policy(self, models: Sequence["str | Path | Model"]) -> list[Self]:
        """Make a job with these options for each model under each policy."""
        if not models:
            raise GuardevalError("The list of models is empty: name one at least.")
        given = [str(model) if isinstance(model, Path) else model for model in models]
        policies: list[tuple[Path, ...]] = [(each,) for each in self.policy]
        runs = list(product(given, policies or [()]))
        what = "model and policy" if len(self.policy) > 1 else "model"
        if self.name and not len(self.name) == len(set(self.name)) == len(runs):
            raise GuardevalError(f"Give --name once for each {what}, in order, and no name twice.")
        if self.run and len(runs) > 1:
            raise GuardevalError(f"A run folder is for one {what}: with several, leave --run out.")
        names = self.name or self._run_names_from_policy_files(given)
        return [
            replace(self, model=model, policy=policy, name=names[at : at + 1])
            for at, (model, policy) in enumerate(runs)
        ]

    def _run_names_from_policy_files(self, models: Sequence["str | Model"]) -> tuple[str, ...]:
        """Name the runs of several policies by their files, which is what tells them apart."""
        if len(self.policy) < 2:
            return ()
        names = [each.stem for each in self.policy]
        if len(set(names)) < len(names):
            names = list(map(str, self.policy))
        if len(models) == 1:
            return tuple(names)
        titles = (each if isinstance(each, str) else each.name for each in models)
        return tuple(f"{title}: {name}" for title, name in product(titles, names))


@dataclass(frozen=True, kw_only=True)
class EvalOptions(Options):
    precision: float | None = option(
        None, "POINTS", "Estimate the headline to +/- this from a sample.", least=0.01, most=50
    )
    report: bool | None = option(
        None, "", "Write report.html. Default: yes, except with --precision."
    )
