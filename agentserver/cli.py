"""The `agentserver` command: Django's own, with the project chosen before settings load."""

import argparse
import gc
import os
import sys

from django.core.management import execute_from_command_line, load_command_class

from agentserver.core.env import ConfigError


def main() -> None:
    # At Python's default of 700, collecting takes a good part of start-up and of each run.
    gc.set_threshold(50_000)
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config")
    options, arguments = parser.parse_known_args()
    if options.config:
        os.environ["AGENTSERVER_CONFIG"] = os.path.abspath(options.config)
    os.environ["DJANGO_SETTINGS_MODULE"] = "agentserver.settings"
    try:
        if arguments[:1] == ["dev"]:
            # It only supervises, so it is spared the time and memory of loading the apps.
            load_command_class("agentserver", "dev").run_from_argv(["agentserver", *arguments])
        else:
            execute_from_command_line(["agentserver", *arguments])
    except ConfigError as error:
        sys.exit(f"agentserver: {error}")
