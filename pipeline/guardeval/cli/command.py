"""A function becomes a command: its groups of options are spread into flags, and made again."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import Field, replace
from enum import StrEnum
from functools import cache
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import typer
from typer.core import TyperCommand, TyperOption

from guardeval.options import Option, Options, option_from_field


class OptionSubset(NamedTuple):
    """Annotates a group of which a command has only some options."""

    only: Collection[str] = ()
    without: Collection[str] = ()


class CliCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse an option that is given twice, where the last would win in silence."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and isinstance(option, TyperOption) and not option.multiple:
                name = " or ".join([option.opts[0], *option.secondary_opts])
                ctx.fail(f"{name} is given {times} times, and takes one value: give it once.")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [str(each.metavar) for each in self.params if not isinstance(each, TyperOption)]
        return [*arguments, "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List the options under their headings, with no Python type names."""
        sections = defaultdict(list)
        parameters: list[Any] = self.params
        for each in parameters:
            if isinstance(each, TyperOption):
                flags = ", ".join([*each.opts, *each.secondary_opts])
                sections[each.rich_help_panel].append(
                    (f"{flags} {each.metavar}".strip(), each.help)
                )
            else:
                sections["Arguments"].append((each.metavar, each.help))
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows, col_max=26)


def add_command(app: typer.Typer, function: Callable[..., None]) -> None:
    """Add a command. Each parameter is a typer argument, an `option(...)`, or a group of them."""
    arguments: list[inspect.Parameter] = []
    options: list[Option] = []
    groups: dict[str, tuple[type[Options], list[str]]] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        kind, take = parameter.annotation, OptionSubset()
        if get_origin(kind) is Annotated:
            kind, take = get_args(kind)
        if isinstance(parameter.default, Field):
            options.append(option_from_field(parameter.default, name, kind))
        elif isinstance(take, OptionSubset):
            taken = [
                o
                for o in kind.declared_options(take.without)
                if o.name in take.only or not take.only
            ]
            groups[name] = kind, [each.name for each in taken]
            options += [replace(o, heading=Options.HEADING) if take.only else o for o in taken]
        else:
            arguments.append(parameter)

    def run(**given: Any) -> None:
        for each in options:
            given[each.name] = each.validate_and_convert(given[each.name])
        for each in options:
            if each.writes and given[each.name]:
                from guardeval.cli.outputs import check_output_path_is_safe

                others = [value for name, value in given.items() if name != each.name]
                check_output_path_is_safe(given[each.name], each.writes, others)
        made = {
            name: group(**{key: given.pop(key) for key in keys})
            for name, (group, keys) in groups.items()
        }
        function(**given, **made)

    ordered = sorted(options, key=lambda each: each.heading != Options.HEADING)
    run.__signature__ = inspect.Signature([*arguments, *map(_option_to_typer_parameter, ordered)])  # type: ignore[attr-defined]
    name, summary = function.__name__.rstrip("_"), function.__doc__
    app.command(name, cls=CliCommand, help=summary, short_help=summary)(run)


@cache  # many commands share an option
def _option_to_typer_parameter(option: Option) -> inspect.Parameter:
    """Declare the option to typer. It gives None for one that is left out."""
    flags, metavar, help = option.flag.split(), option.metavar, option.help
    if option.kind is bool and option.default is not False:
        flags = [f"{option.flag}/--no-{option.flag[2:]}"]
    kind: Any = option.kind
    if choices := get_args(kind):  # typer takes no list of a Literal
        kind, metavar = StrEnum("Choice", {each: each for each in choices}), "|".join(choices)
    if option.repeatable:
        kind, help = list[kind], f"{help} Repeatable."
    if option.default not in (None, "", ()) and option.kind is not bool:
        help += f" Default: {option.default}."
    info = typer.Option(*flags, metavar=metavar, help=help, rich_help_panel=option.heading)
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, info],
    )
