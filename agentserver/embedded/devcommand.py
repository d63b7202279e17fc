"""The flags of `agentserver dev` and what it does with them, apart from Django."""

import signal
import sys
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentserver import project
from agentserver.embedded import EmbeddedError
from agentserver.embedded.devserver import DevOptions, DevServer
from agentserver.embedded.launching import CAN_FORK
from agentserver.project import addresses, devservices
from agentserver.project.env import ConfigError

# Tests erase their data, so they must never be given a database that the project names.
_ALL_EMBEDDED = {kind.ours: addresses.EMBEDDED for kind in (addresses.POSTGRES, addresses.REDIS)}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="Default: 127.0.0.1.")
    parser.add_argument("--port", type=port, default=2024, help="Default: 2024.")
    parser.add_argument("--data-dir", type=Path, help="Default: .agentserver/ beside the config.")
    parser.add_argument("--n-jobs-per-worker", type=int, help="Runs at once. Default: 10.")
    parser.add_argument("--no-reload", action="store_true", help="Do not restart on edits.")
    parser.add_argument(
        "--no-fork", action="store_true", help="Start each process in a new Python."
    )
    parser.add_argument("--for-tests", action="store_true", help=SUPPRESS)


def serve(options: Mapping[str, Any]) -> None:
    """Take the parsed flags, with Django's --settings and --pythonpath among them."""
    server = DevServer(
        DevOptions(
            config=project.config_path(),
            data_dir=options["data_dir"] or devservices.default_data_dir(),
            host=options["host"],
            port=options["port"],
            jobs=options["n_jobs_per_worker"],
            reload=not options["no_reload"],
            fork=CAN_FORK and not options["no_fork"],
            environ=project.ORIGINAL_ENVIRON | (_ALL_EMBEDDED if options["for_tests"] else {}),
            for_tests=options["for_tests"],
            settings=options["settings"],
            pythonpath=options["pythonpath"],
        )
    )
    _treat_stop_signals_as_ctrl_c()
    try:
        with suppress(KeyboardInterrupt):
            server.run()
    except (ConfigError, EmbeddedError) as error:
        sys.exit(f"agentserver: {error}")


def port(text: str) -> int:
    if not 0 < int(text) < 2**16:
        raise ValueError(text)
    return int(text)


def _treat_stop_signals_as_ctrl_c() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As nohup leaves it.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
