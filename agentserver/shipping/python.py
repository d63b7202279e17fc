"""What `dependencies` asks for, and the commands that install it."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentserver.project import Project, local_path
from agentserver.project.env import ConfigError
from agentserver.shipping import paths, uvlock
from agentserver.shipping.config import ImageConfig
from agentserver.shipping.uvlock import SERVER, Lock

SCRATCH = "/tmp/install"
_PINS = f"{SCRATCH}/pins.txt"
_INSTALLED = f"python -m pip list --format=freeze --exclude-editable --exclude {SERVER}"
_LIST_DEPENDENCIES = (
    "import sys, tomllib; "
    'print(*tomllib.load(sys.stdin.buffer)["project"].get("dependencies", []), sep="\\n")'
)
_UNREAD_LOCKS = ("poetry.lock", "pdm.lock", "Pipfile.lock", "pylock.toml")
_IS_PACKAGE = ("tool.uv.package", "tool.poetry.package-mode")
_GIT = re.compile(r"git\+|\bgit\s*=")
_INCLUDE = re.compile(r"(?:-r|-c|--requirement|--constraint)[\s=]*(?!\w+://)(\S.*)")
_LOCAL = re.compile(r"(?:(?:-e|-f|--editable|--find-links)[\s=]*)?(?:file:)?([./][^[;]*)")


@dataclass
class Packages:
    """A project's Python packages, by the way in which each is installed."""

    root: Path
    lock: Lock | None = None
    hashed: list[Path] = field(default_factory=list)
    """Requirements files with hashes. Like a lock, each is installed on its own."""
    requirements: list[Path] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    not_editable: set[Path] = field(default_factory=set)
    """Folders that a manifest asks for as ordinary packages. uv refuses to have one both ways."""
    unbuilt: list[Path] = field(default_factory=list)
    """Each `pyproject.toml` that lists dependencies, and is not a package itself."""
    names: list[str] = field(default_factory=list)
    needed: list[Path] = field(default_factory=list)
    """The files and folders that the image must have for all of these."""
    needs_git: bool = False
    warnings: list[str] = field(default_factory=list)

    def add_lock(self, lock: Lock) -> None:
        self.lock = lock
        self.needed += [*lock.files, *lock.local_packages()]
        self.needs_git |= lock.needs_git()

    def add_name(self, written: str, where: str) -> None:
        if not written or written.startswith("-") or not written.isprintable():
            raise ConfigError(f"{where}: {written!r} is neither a package nor a path")
        if local_path(self.root, written).is_file():
            self.needed.append(archive := paths.resolve(self.root, written, where))
            written = paths.argument(archive, self.root)
        self.names.append(written)
        self.needs_git |= bool(_GIT.search(written))

    def add_folder(self, folder: Path) -> None:
        self.needed.append(folder)
        listed, manifest = folder / "requirements.txt", folder / "pyproject.toml"
        if self.lock and folder in self.lock.local_packages():
            if listed.is_file():
                self.warnings.append(f"{listed} is not installed, since uv.lock is")
            return
        if folder in self.folders or manifest in self.unbuilt:
            return
        for name in (*_UNREAD_LOCKS, "uv.lock"):
            if (folder / name).is_file():
                self.warnings.append(
                    f"{folder / name} is not used. To keep its versions, export it as "
                    "requirements.txt"
                )
        if listed.is_file():
            has_hashes = "--hash" in self._read_requirements(listed, set())
            (self.hashed if has_hashes else self.requirements).append(listed)
        self._add_manifest(manifest)

    def _add_manifest(self, manifest: Path) -> None:
        folder, document = manifest.parent, paths.read_toml(manifest)
        is_buildable = "build-system" in document or (folder / "setup.py").is_file()
        if not is_buildable and "project" not in document:
            return
        says = (paths.lookup(document, key) for key in _IS_PACKAGE)
        is_package = False not in says
        lists_them = "project" in document and "dependencies" not in (
            paths.lookup(document, "project.dynamic") or []
        )
        # An application's folder is seldom laid out so that setuptools could guess its package.
        if lists_them and (not is_package or (folder == self.root and not is_buildable)):
            self.unbuilt.append(manifest)
        elif is_package:
            self.folders.append(folder)
        elif not (folder / "requirements.txt").is_file():
            raise ConfigError(f"{manifest} is not a package. Export its lock as requirements.txt.")
        self.needs_git |= bool(_GIT.search(paths.read_text(manifest)))
        for name, source in _sources(document):
            if paths.lookup(source, "workspace"):
                raise ConfigError(f"{manifest}: {name} is in a workspace, which needs its uv.lock")
            if written := paths.lookup(source, "path"):
                self._add_local(path := paths.resolve(folder, written, manifest))
                if not source.get("editable"):
                    self.not_editable.add(path)

    def _add_local(self, path: Path) -> None:
        """Name a path that a manifest points at, or pip would look its package up by name."""
        if path.is_dir():
            self.add_folder(path)
        else:
            self.add_name(paths.argument(path, self.root), str(path))

    def _read_requirements(self, file: Path, seen: set[Path]) -> str:
        """Note the paths that a requirements file names. Return its text and that of includes."""
        seen.add(file)
        self.needed.append(file)
        text = paths.read_text(file)
        for line in text.splitlines():
            line = re.sub(r"(^|\s)#.*", "", line).strip()
            self.needs_git |= "git+" in line
            if include := _INCLUDE.fullmatch(line):
                if (other := paths.resolve(file.parent, include[1], file)) not in seen:
                    text += self._read_requirements(other, seen)
            elif local := _LOCAL.match(line.rpartition(" @ ")[2]):
                # Installers take these from the working directory, and not from the file's.
                self.needed.append(paths.resolve(self.root, local[1], file))
        return text


def _sources(document: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Where a `pyproject.toml` says that each dependency, other than the server, comes from."""
    for table in ("tool.uv.sources", "tool.poetry.dependencies"):
        for name, given in (paths.lookup(document, table) or {}).items():
            choices = given if isinstance(given, list) else [given]
            yield from ((name, source) for source in choices if name != SERVER)


def find(project: Project, config: ImageConfig) -> Packages:
    """What the image of a project installs."""
    packages, folders = Packages(project.root), project.dependency_dirs or [project.root]
    if config.source:
        packages.add_lock(uvlock.named_by(project, config.source))
        folders = project.dependency_dirs
    else:
        own_first = sorted(folders, key=lambda folder: folder != project.root)
        # A library's lock is for work on that library, so it must not decide for the project.
        if lock := uvlock.of_folder(own_first[0]):
            packages.add_lock(lock)
    add_dependencies(packages, project, folders)
    return packages


def add_dependencies(packages: Packages, project: Project, folders: list[Path]) -> None:
    where = f"{project.path}: dependencies"
    for written in map(str.strip, project.document.get("dependencies") or []):
        if local_path(project.root, written).is_dir():
            paths.resolve(project.root, written, where)
        else:
            packages.add_name(written, where)
    for folder in dict.fromkeys(folders):
        packages.add_folder(folder)


def commands(packages: Packages, server: str, extras: list[str], *, uses_uv: bool) -> list[str]:
    """Install the project's packages, and then the server without moving what they chose.

    `server` is what follows the server's name in a requirement, such as ` @ file:///x.whl`.
    """
    root = packages.root
    installer = "uv pip install" if uses_uv else "python -m pip install"
    if uses_uv:
        installer += f" --no-sources-package {SERVER}"
    install = f"{installer} --constraint {_PINS}"
    # The first pin keeps a project that lists the server from getting a namesake from the index.
    steps = [f"mkdir {SCRATCH}", f"echo {shlex.quote(SERVER + server)} > {_PINS}"]
    if uses_uv or packages.lock:
        steps += [
            f"python -m pip install --quiet --target {SCRATCH} 'uv>=0.10'",
            f'export PATH="{SCRATCH}/bin:$PATH" UV_PYTHON="$(command -v python)"',
            "export UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy",
        ]
    if packages.lock:
        steps += _lock_commands(packages.lock, root, uses_uv)
    steps += [f"{installer} --requirement {paths.quoted(each, root)}" for each in packages.hashed]
    if packages.lock or packages.hashed:
        steps.append(f"{_INSTALLED} >> {_PINS}")
    preparation, unlocked = unlocked_arguments(packages, uses_uv=uses_uv)
    if unlocked:
        steps += [*preparation, " ".join([install, *unlocked])]
        steps.append(f"{_INSTALLED} | sed -n -E '/^lang(graph|chain)/Ip' >> {_PINS}")
    # They are named again, so that what the server needs stays within the project's bounds.
    with_extras = f"{SERVER}[{','.join(extras)}]" if extras else SERVER
    steps.append(" ".join([install, *unlocked, shlex.quote(with_extras + server)]))
    return [*steps, f"rm -r {SCRATCH}"]


def unlocked_arguments(packages: Packages, *, uses_uv: bool) -> tuple[list[str], list[str]]:
    """An installer's arguments for all that no lock covers, after the commands they need."""
    root, preparation, arguments = packages.root, [], []
    for number, manifest in enumerate(packages.unbuilt):
        file = paths.quoted(manifest, root)
        if not uses_uv:  # pip reads a pyproject.toml only to build it.
            listing = f"{SCRATCH}/dependencies-{number}.txt"
            preparation.append(f"python -c {shlex.quote(_LIST_DEPENDENCIES)} < {file} > {listing}")
            file = listing
        arguments.append(f"--requirement {file}")
    arguments += [f"--requirement {paths.quoted(each, root)}" for each in packages.requirements]
    for folder in packages.folders:
        flag = "" if folder in packages.not_editable else "--editable "
        arguments.append(flag + paths.quoted(folder, root))
    return preparation, [*arguments, *map(shlex.quote, packages.names)]


def _lock_commands(lock: Lock, root: Path, uses_uv: bool) -> list[str]:
    folder = paths.quoted(lock.root, root)
    chosen = f"--frozen --no-default-groups --package {shlex.quote(lock.package)}"
    if uses_uv:
        return [
            """export UV_PROJECT_ENVIRONMENT="$(python -c 'import sys; print(sys.prefix)')\"""",
            f"uv sync --project {folder} {chosen} --inexact --no-install-package {SERVER}",
        ]
    # pip refuses a file in which some lines have hashes and a local package has none.
    export = f"uv export {chosen} --no-hashes --no-emit-package {SERVER} > {SCRATCH}/lock.txt"
    install = f"python -m pip install --no-deps --requirement {SCRATCH}/lock.txt"
    return [f"(cd {folder} && {export} && {install})"]
