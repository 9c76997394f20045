"""Where and on what a model runs, as the user asked."""

import ast
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from guardeval.errors import GuardevalError
from guardeval.options import Options, ensure_list, option

CHANGES_OUTPUTS = "Changes outputs (starts a new run, and is named under its tables)"
_OWN_OPTION = {"model": "MODEL", "revision": "--revision", "max_tokens": "--max-tokens"}
# Each request sets its own sampling, so vLLM would ignore these, or misread its probabilities.
_SET_BY_REQUESTS = (
    "generation_config",
    "logprobs_mode",
    "override_generation_config",
    "repetition_penalty",
    "temperature",
    "top_k",
    "top_p",
)


def parse_engine_args(given: Mapping[str, Any] | Sequence[str]) -> dict[str, Any]:
    arguments = {}
    for pair in (
        _format_key_value_pairs(given) if isinstance(given, Mapping) else ensure_list(given)
    ):
        name, equals, text = pair.partition("=")
        name = name.strip().lstrip("-").replace("-", "_")
        if not (equals and name):
            raise GuardevalError(f"--engine-arg {pair} has no value: write KEY=VALUE.")
        if name in _OWN_OPTION:
            raise GuardevalError(f"{name} is not an engine argument: use {_OWN_OPTION[name]}.")
        if name in _SET_BY_REQUESTS:
            raise GuardevalError(
                f"--engine-arg {name} would not apply, as each request sets its own sampling:"
                " leave it out, and use --temperature, --max-tokens or --stop-repetition."
            )
        if name in arguments:
            raise GuardevalError(f"--engine-arg {name} is given twice: give it once.")
        arguments[name] = _parse_engine_arg_value(name, text.strip())
    length = arguments.get("max_model_len", 1)
    if not isinstance(length, int) or length < 1:
        raise GuardevalError(f"max_model_len is {length}: give a number of tokens, such as 32768.")
    return arguments


def _format_key_value_pairs(arguments: Mapping[str, Any]) -> list[str]:
    return [f"{name}={json.dumps(value)}" for name, value in arguments.items()]


def _parse_engine_arg_value(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        pass
    try:
        return json.loads(json.dumps(ast.literal_eval(text)))
    except (ValueError, SyntaxError, TypeError) as error:
        if text.startswith(("{", "[")):
            raise GuardevalError(
                f"--engine-arg {name} is not valid JSON: put it in single quotes."
            ) from error
        return text


@dataclass(frozen=True, kw_only=True)
class EngineOptions(Options):
    HEADING = "Engine"

    revision: str | None = option(None, "REF", "A Hub model's branch, tag or commit.")
    server: str | None = option(None, "URL", "Use this OpenAI-compatible server.")
    rate: float | None = option(None, "N", "At most N requests a minute to a server or API.")
    backend: Literal["vllm", "transformers"] | None = option(
        None, "", "Default: vLLM, where it has the architecture."
    )
    engine_args: dict[str, Any] = option(
        (),
        "KEY=VALUE",
        "Any vLLM setting, such as max_num_seqs=64. The value may be JSON.",
        flag="--engine-arg",
        repeatable=True,
        parse=parse_engine_args,
        spell=_format_key_value_pairs,
    )
    speculate: bool | None = option(
        None, "", "Draft tokens from finished outputs. Default: on for a CPU, off for a GPU."
    )
    data_parallel: int | None = option(None, "N", "Model copies. Default: fill the GPUs.", least=1)
    tensor_parallel: int | None = option(None, "N", "GPUs for each copy. Default: 1.", least=1)
    batch_invariant: bool = option(
        False, "", "On a GPU, make each output independent of its batch.", heading=CHANGES_OUTPUTS
    )
    fp8: bool = option(False, "", "Run in FP8, on a GPU that has it.", heading=CHANGES_OUTPUTS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rate is not None and not self.rate > 0:
            raise GuardevalError(
                f"--rate is {self.rate}: give the number of requests per minute, above 0."
            )

    def refuse_options_except(self, *used: str, kind: str) -> None:
        """Refuse every option that this kind of model would ignore."""
        for each in EngineOptions.declared_options(without=used):
            for word in each.to_cli_arguments(getattr(self, each.name)):
                flag = word.partition("=")[0]
                raise GuardevalError(f"{flag} has no effect on {kind}: leave it out.")
