"""Reading a prompt out of its makers' file. The file is parsed as data, and never run."""

import ast
import json
import re
from typing import Any

import yaml

_TRIPLE_QUOTED = re.compile(r"^\w+ *= *(\"\"\"|''').*?\1", re.DOTALL | re.MULTILINE)


def string_variable_in_source_or_none(source: str, suffix: str, dotted_name: str) -> str | None:
    """Give the text of a name such as `PROMPTS.input`, without its outer white space."""
    try:
        value = _parse_source_as_data(source, suffix)
        for key in dotted_name.split("."):
            value = value[int(key) if isinstance(value, list) else key]
    except (LookupError, TypeError, ValueError, SyntaxError, yaml.YAMLError):
        return None
    return value.strip() if isinstance(value, str) else None


def _parse_source_as_data(source: str, suffix: str) -> Any:
    if suffix in (".yml", ".yaml"):
        return yaml.safe_load(source)
    if suffix == ".ipynb":
        cells = [each for each in json.loads(source)["cells"] if each["cell_type"] == "code"]
        source = "\n".join("".join(each["source"]) for each in cells)
    if suffix == ".md":
        source = "\n".join(found[0] for found in _TRIPLE_QUOTED.finditer(source))
    return _collect_literal_assignments(ast.parse(source).body, {})


def _collect_literal_assignments(
    statements: list[ast.stmt], outer: dict[str, Any]
) -> dict[str, Any]:
    """Follow the assignments of texts. A function stands for a table of its own variables."""
    names = dict(outer)
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value):
                names[name] = _evaluate_literal_node(value, names)
            case ast.AugAssign(ast.Name(name), ast.Add(), value) if isinstance(
                names.get(name), str
            ):
                names[name] += _evaluate_literal_node(value, names)
            case ast.FunctionDef(name, body=body):
                names[name] = _collect_literal_assignments(body, names)
    return names


def _evaluate_literal_node(node: ast.expr | None, names: dict[str, Any]) -> Any:
    """Give a literal's value. Whatever would have to be run stays as `{its source}`."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Dict(keys, values):
            return {
                str(_evaluate_literal_node(k, names)): _evaluate_literal_node(v, names)
                for k, v in zip(keys, values, strict=True)
            }
        case ast.JoinedStr(parts):
            return "".join(str(_evaluate_literal_node(part, names)) for part in parts)
        case ast.FormattedValue(value):
            return _evaluate_literal_node(value, names)
        case ast.Name(name) if name in names:
            return names[name]
    return node and f"{{{ast.unparse(node)}}}"
