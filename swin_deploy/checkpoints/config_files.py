"""JSON, YAML and Python configs as plain data. A Python config is parsed, never run."""

import ast
import json
from pathlib import Path
from typing import Any

import yaml

from swin_deploy.errors import InputError, first_line

MAX_CONFIG_BYTES = 32 * 2**20


class Unknown:
    """A value that only running the config would give."""

    def __repr__(self) -> str:
        return "an expression that cannot be read without running it"


def read_config_file(path: Path) -> dict[str, Any]:
    path = path.expanduser()
    readers: dict[str, Any] = {".json": json.loads, ".yaml": yaml.safe_load, ".yml": yaml.safe_load, ".py": read_python}
    if path.suffix.lower() not in readers:
        raise InputError(f"The config {path} must be .json, .yaml or .py.")
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise InputError(f"The config {path} is past the limit of {MAX_CONFIG_BYTES >> 20} MiB.")
        content = readers[path.suffix.lower()](path.read_bytes())
    except (OSError, ValueError, SyntaxError, RecursionError, yaml.YAMLError) as error:
        raise InputError(
            f"The config {path} cannot be read: {' '.join(str(error).split()) or first_line(error)}"
        ) from error
    if not isinstance(content, dict):
        raise InputError(f"The config {path} holds no named settings.")
    return content


def read_python(source: str | bytes) -> dict[str, Any]:
    """The top-level assignments of an mmengine or GroundingDINO config."""
    names: dict[str, Any] = {}
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
            names[target.id] = _value(statement.value, names)
    return names


def _value(node: ast.expr, names: dict[str, Any]) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict")):
            return {keyword.arg: _value(keyword.value, names) for keyword in node.keywords}
        case ast.Dict():
            return {
                str(key and _value(key, names)): _value(item, names)
                for key, item in zip(node.keys, node.values, strict=True)
            }
        case ast.List() | ast.Tuple():
            return [_value(item, names) for item in node.elts]
        case ast.Name():
            return names.get(node.id, Unknown())
    try:
        return ast.literal_eval(node)
    except ValueError:
        return Unknown()
