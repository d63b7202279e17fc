"""What goes into a project's image, and from where."""

import os
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from agentserver.project import Project, local_path
from agentserver.shipping import node, paths, python
from agentserver.shipping.config import ImageConfig


@dataclass(frozen=True)
class Image:
    project: Project
    config: ImageConfig
    python: python.Packages
    node: node.Packages

    @cached_property
    def copied(self) -> list[Path]:
        """The project's folder, and what it needs from outside that."""
        code = paths.code_folders(self.project)
        return paths.outermost([self.project.root, *code, *self.python.needed, *self.node.needed])

    @cached_property
    def context(self) -> Path:
        """The build's context: the nearest folder that holds all that is copied."""
        return Path(os.path.commonpath(self.copied))

    @cached_property
    def secrets(self) -> dict[str, Path]:
        """The files, by id, that installers read during the build and that no layer holds."""
        written = self.config.pip_config_file
        pip_config = local_path(self.project.root, written) if written else None
        found = {"pip_config": pip_config, "npmrc": self.node.npmrc}
        return {name: file for name, file in found.items() if file}

    @property
    def ignore_file(self) -> Path:
        """Builders look for `.dockerignore` in the context, but prefer this file's own."""
        own = self.project.root / "Dockerfile.dockerignore"
        is_needed = self.context != self.project.root or own.exists()
        return own if is_needed else own.with_name(".dockerignore")

    def inside(self, path: Path) -> PurePosixPath:
        """Where a file is in the image. Relative paths between files stay as they are."""
        # A folder that is a package is imported by its name, so it must keep that.
        is_package = (self.context / "__init__.py").exists()
        top = self.context.parent if is_package else self.context
        return PurePosixPath("/app", paths.relative(path, top))

    def build_command(self, start: Path) -> str:
        """How to build the image from the folder `start`."""
        words = ["docker", "build", "--tag", "my-agent"]
        if self.context != self.project.root:
            words += ["--file", paths.relative(self.project.root / "Dockerfile", start)]
        for name, file in self.secrets.items():
            words += ["--secret", f"id={name},src={paths.relative(file, start)}"]
        return shlex.join([*words, paths.argument(self.context, start)])
