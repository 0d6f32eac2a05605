"""The way every tool starts and fails."""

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
