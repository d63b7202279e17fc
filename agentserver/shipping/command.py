"""The flags of `agentserver dockerfile` and what it does with them, apart from Django."""

import os
import re
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agentserver import project
from agentserver.project.env import ConfigError
from agentserver.shipping import config, files, node, paths, python, wheel
from agentserver.shipping.image import Image

HELP = "Write a Dockerfile for the project, beside its langgraph.json."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--compose", action="store_true", help="Write compose.yaml too.")
    parser.add_argument("--force", action="store_true", help="Replace files that differ.")
    parser.add_argument(
        "--extra", action="append", default=[], help="Install an extra of the server, such as otel."
    )
    parser.add_argument(
        "--server",
        metavar="REQUIREMENT",
        help="Where the build gets the server: a URL, or agentserver==VERSION on your own index. "
        "Default: a wheel of this installation, which is written into the project.",
    )


def main(arguments: list[str]) -> None:
    parser = ArgumentParser("agentserver dockerfile", description=HELP)
    parser.add_argument("--config", help="The project's file. Default: ./langgraph.json.")
    add_arguments(parser)
    write(vars(parser.parse_args(arguments)))


def write(options: Mapping[str, Any]) -> None:
    """Write all of the image's files, or none of them."""
    try:
        image = _plan()
        contents = _contents(image, options)
        changed = [
            path
            for path, data in contents.items()
            if not path.exists() or path.read_bytes() != data
        ]
        if not options["force"] and (taken := [path for path in changed if os.path.lexists(path)]):
            names = ", ".join(path.name for path in taken)
            raise ConfigError(f"Nothing was written. Pass --force to replace {names}.")
        for path in changed:
            path.unlink(missing_ok=True)  # An ignore file may be a link to .gitignore.
            path.write_bytes(contents[path])
    except OSError as error:
        raise ConfigError(f"{error.filename}: {error.strerror}") from None
    for warning in _warnings(image, options):
        print(f"Warning: {warning}.", file=sys.stderr)
    for path in contents:
        print(f"{'Wrote' if path in changed else 'Unchanged:'} {os.path.relpath(path)}")
    print(f"\nIn {image.project.root}, run:\n  {image.build_command(image.project.root)}")
    if options["compose"]:
        print("or:\n  POSTGRES_PASSWORD=... docker compose up --build")


def _plan() -> Image:
    current = project.read_project(project.config_path())
    settings = config.read(current)
    return Image(current, settings, python.find(current, settings), node.find(current))


def _contents(image: Image, options: Mapping[str, Any]) -> dict[Path, bytes]:
    root, packed = image.project.root, {}
    if options["server"]:
        server = _named_server(options["server"].strip())
        image.python.needs_git |= "git+" in server
    else:
        name, data = wheel.pack()
        packed[root / name] = data
        server = f" @ {image.inside(root / name).as_uri()}"
    texts = {
        root / "Dockerfile": files.dockerfile(image, server, _extras(image, options["extra"])),
        image.ignore_file: files.dockerignore(image),
    }
    if options["compose"]:
        texts[root / "compose.yaml"] = files.compose(image)
    return {path: text.encode() for path, text in texts.items()} | packed


def _named_server(written: str) -> str:
    """What follows the server's name in the requirement that `--server` gives."""
    if url := re.fullmatch(r"(?:agentserver\s*@\s*)?((?:git\+)?(?:https?|ssh)://\S+)", written):
        if re.match(r"[^/]*//[^/]*:[^/]*@", url[1]):
            raise ConfigError("--server: the URL has a password, which the image would keep.")
        return f" @ {url[1]}"
    if version := re.fullmatch(r"agentserver *([=~<>!]=?[\w.*+!=~<>, ]+)", written):
        return version[1]
    raise ConfigError(f"--server: expected a URL or agentserver==VERSION, not {written!r}")


def _extras(image: Image, given: list[str]) -> list[str]:
    extras = {name.strip() for each in given for name in each.split(",")}
    known = wheel.installation().metadata.get_all("Provides-Extra") or []
    if unknown := sorted(extras.difference(known)):
        raise ConfigError(f"--extra: there is no {unknown[0]!r}. Choose from {', '.join(known)}.")
    if paths.lookup(image.project.document, "checkpointer.backend") == "mongo":
        extras.add("mongo")
    return sorted(extras)


def _warnings(image: Image, options: Mapping[str, Any]) -> Iterator[str]:
    yield from config.warnings(image.project, image.config)
    yield from dict.fromkeys(image.python.warnings)
    if (file := image.secrets.get("pip_config")) and not file.is_file():
        yield f"pip_config_file: there is no {file}, and the build needs it"
    if (options["server"] or "").strip().startswith("agentserver") and not (
        "://" in options["server"] or image.config.pip_config_file
    ):
        yield "--server: this server is not on PyPI, so the build must use an index of your own"
    for name in ("compose.yml", "docker-compose.yaml", "docker-compose.yml"):
        if options["compose"] and (image.project.root / name).exists():
            yield f"`docker compose` now reads compose.yaml in place of {name}"
