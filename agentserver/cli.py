"""The `agentserver` command: Django's own, with the project chosen before settings load."""

import argparse
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module

from agentserver.project.env import ConfigError

# -P: a user's own `threads/` in the working directory must not be taken for ours.
PYTHON = (sys.executable, "-P", "-u")
PROGRAM = (*PYTHON, "-m", "agentserver")


def main() -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--config", "--settings", "--pythonpath"):
        parser.add_argument(flag)
    options, arguments = parser.parse_known_args()
    if options.config:
        os.environ["AGENTSERVER_CONFIG"] = os.path.abspath(options.config)
    try:
        if arguments[:1] == ["dev"]:
            _dev(arguments[1:], options)
        elif arguments[:1] == ["dockerfile"]:  # Django would import the project's settings.
            import_module("agentserver.shipping.command").main(arguments[1:])
        else:
            _manage(arguments, options)
    except ConfigError as error:
        sys.exit(f"agentserver: {error}")


def _dev(arguments: list[str], options: argparse.Namespace) -> None:
    """It only supervises, so it is spared the time and memory of loading Django."""
    from agentserver.embedded import devcommand

    parser = argparse.ArgumentParser("agentserver dev", add_help=False)
    devcommand.add_arguments(parser)
    flags, others = parser.parse_known_args(arguments, options)
    if not others:
        devcommand.serve(vars(flags))
    else:  # Django knows the rest, such as --help.
        command = import_module("agentserver.management.commands.dev").Command()
        command.run_from_argv(["agentserver", "dev", *arguments, *_for_django(options)])


def _manage(arguments: list[str], options: argparse.Namespace) -> None:
    from django.apps import apps
    from django.core.management import execute_from_command_line

    from agentserver import startup

    startup.collect_garbage_less_often()
    arguments = _take_data_dir(arguments)
    if options.pythonpath:
        sys.path.insert(0, options.pythonpath)
    with _services_for(arguments):
        if not apps.ready:  # It is, in a copy of `dev`'s fork server.
            startup.set_up(options.settings)
        execute_from_command_line(["agentserver", *arguments])


def _take_data_dir(arguments: list[str]) -> list[str]:
    """Act on `--data-dir`, unless the command is the project's, which may have such a flag too."""
    import django
    from django.core.management import find_commands

    ours, djangos = os.path.dirname(__file__), os.path.dirname(django.__file__)
    apps = ours, f"{ours}/store", f"{djangos}/core", f"{djangos}/contrib/auth"
    if not any(
        name in arguments[:1] for app in apps for name in find_commands(f"{app}/management")
    ):
        return arguments
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--data-dir")
    options, rest = parser.parse_known_args(arguments)
    if options.data_dir:
        os.environ["AGENTSERVER_DATA_DIR"] = os.path.abspath(options.data_dir)
    return rest


def _services_for(arguments: list[str]) -> AbstractContextManager[None]:
    if arguments[:1] == ["test"] and "--help" not in arguments:
        return import_module("agentserver.management.testing").temporary_services()
    return nullcontext()


def _for_django(options: argparse.Namespace) -> list[str]:
    given = {"--settings": options.settings, "--pythonpath": options.pythonpath}
    return [f"{flag}={value}" for flag, value in given.items() if value]
