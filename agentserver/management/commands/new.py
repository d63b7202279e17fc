"""`agentserver new DIR`: make a project that has a graph, a config and a test."""

import shlex
import shutil
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

import agentserver

STARTER = Path(agentserver.__file__).with_name("starter")
# Under their real names, git and the wheel's builder would obey the one and drop the other.
HIDDEN = {"gitignore": ".gitignore", "env": ".env"}


class Command(BaseCommand):
    help = "Make a project with a graph, a config and a test."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("directory", type=Path, help="It is made if it does not exist.")

    def handle(self, *args: Any, directory: Path, **options: Any) -> None:
        sources = sorted(path for path in STARTER.iterdir() if path.is_file())
        targets = [directory / HIDDEN.get(source.name, source.name) for source in sources]
        try:
            if taken := [str(path) for path in targets if path.exists() or path.is_symlink()]:
                raise CommandError(f"Nothing was written, as it would replace {', '.join(taken)}.")
            directory.mkdir(parents=True, exist_ok=True)
            for source, target in zip(sources, targets, strict=True):
                shutil.copyfile(source, target)
        except OSError as error:
            raise CommandError(f"Cannot write {error.filename}: {error.strerror}.") from None
        self.stdout.write(
            f"The project is in {directory}. To test it and then serve it, run:\n\n"
            f"  cd {shlex.quote(str(directory))}\n"
            "  pip install pytest\n  pytest\n  agentserver dev\n"
        )
