"""The trainers as the tools see them: their flags, and the one place that builds their commands."""

import ast
import functools
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from envs_context import RunError, require

ALGOS = ("rs", "sac", "dr", "pr", "sc")


def method_name(algo: str) -> str:
    """`algo` is one of ALGOS or, here and below, the path of a user's copy of a trainer."""
    return Path(algo).stem if algo not in ALGOS else "sac" if algo == "sac" else f"{algo}-sac"


@functools.cache
def script(algo: str) -> Path:
    if algo not in ALGOS:
        return Path(algo).absolute()
    spec = importlib.util.find_spec("rs_sac_continuous" if algo == "rs" else "sac_baselines")
    assert spec and spec.origin
    return Path(spec.origin)


@functools.cache
def flags_of(algo: str) -> dict[str, str]:
    """The type of each of `Args`' fields that affects a method. A baseline's start with its name.

    They are read from the source, because importing a trainer takes seconds and needs torch.
    """
    others = tuple(f"{other}_" for other in ("dr", "pr", "sc") if algo in ALGOS and other != algo)
    try:
        tree = ast.parse(script(algo).read_bytes(), script(algo).name)
    except SyntaxError as error:
        raise RunError(f"{algo} is not valid Python: {error}") from error
    found = [x for x in tree.body if isinstance(x, ast.ClassDef) and x.name == "Args"]
    require(found, f"{algo} is not a copy of a trainer: it has no class Args")
    fields = (x for x in found[0].body if isinstance(x, ast.AnnAssign))
    types = {ast.unparse(field.target): ast.unparse(field.annotation) for field in fields}
    return {name: kind for name, kind in types.items() if not name.startswith(others)}


def words(value: Any) -> Iterator[str]:
    """A value as the command line takes it. Those of lists and dicts follow one another."""
    if isinstance(value, dict | list | tuple):
        for part in value.items() if isinstance(value, dict) else value:
            yield from words(part)
    else:
        yield str(value)


def spell(flags: Mapping[str, Any]) -> Iterator[str]:
    for name, value in flags.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        elif isinstance(value, dict | list | tuple):
            yield from (f"--{flag}", *words(value))
        else:
            yield f"--{flag}={value}"


def command(algo: str, flags: Mapping[str, Any]) -> list[str]:
    """The command that trains a method, with flags named as in `Args`."""
    chosen = {"algo": algo} if algo in ALGOS[1:] else {}
    return [sys.executable, str(script(algo)), *spell({**chosen, **flags})]
