"""The way every tool starts, fails, and reads a list within one word."""

import re
import sys
from collections.abc import Callable
from typing import Any

import tyro

from envs_context import RunError


def run(main: Callable[..., Any]) -> None:
    """Call `main` with the command line's arguments; a fault of the user's ends in one line."""
    try:
        tyro.cli(main)
    except (RunError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def split(text: str, separators: str) -> list[str]:
    """Split at any of `separators`, but not within brackets or quotes."""
    parts, depth = [""], 0
    for token in re.findall(r""" "[^"]*" | '[^']*' | . """, text, re.VERBOSE | re.DOTALL):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if depth == 0 and token in [*separators]:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


def unquote(word: str) -> str:
    """Without the single quotes around it, which a shell would have removed."""
    return re.sub(r"^'([^']*)'$", r"\1", word)
