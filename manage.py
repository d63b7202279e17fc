#!/usr/bin/env python
"""Django's commands. In this folder, `test` runs the server's own tests, which need pytest."""

import os
import sys
from pathlib import Path

from agentserver.cli import main

ROOT = Path(__file__).resolve().parent


def as_path(argument: str) -> str:
    """A dotted label of Django's, such as `tests.store`, as pytest takes it."""
    path = ROOT / argument.replace(".", "/")
    return str(next(filter(Path.exists, (path, Path(f"{path}.py"))), argument))


if __name__ == "__main__":
    command, *arguments = sys.argv[1:] or [""]
    are_ours = not arguments or arguments[0].startswith(("tests", "-"))
    if command == "test" and are_ours and Path.cwd() == ROOT:
        os.execv(ROOT / "scripts/test", ["scripts/test", *map(as_path, arguments)])
    main()
