"""Node.js programs and their packages."""

import fcntl
import subprocess

from tests.harness import programs
from tests.harness.session import clean_environ


def run(directory, *command, timeout=1200):
    """Returns what the command printed."""
    programs.require("node")
    done = subprocess.run(
        command, cwd=directory, env=clean_environ(), capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def installed_packages(directory):
    """Kept between sessions. npm writes its record last, so half an install has none."""
    lock, record = directory / "package-lock.json", directory / "node_modules/.package-lock.json"
    programs.require("node")
    with lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)  # Several sessions may need the same packages at once.
        if not record.exists() or record.stat().st_mtime < lock.stat().st_mtime:
            patient = ["--maxsockets=4", "--fetch-retries=6", "--fetch-retry-mintimeout=1000"]
            run(directory, "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", *patient)
    return record.parent
