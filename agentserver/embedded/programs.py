"""Where the PostgreSQL and Valkey programs are, fetched on first use."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

from agentserver.embedded.errors import EmbeddedError

# A data directory can be read only by the major version that made it.
POSTGRES_MAJOR = 18
PACKAGES = [f"postgresql {POSTGRES_MAJOR}.*", "pgvector", "valkey-server"]


def cache_dir() -> Path:
    """Where fetched programs are kept."""
    if chosen := os.environ.get("AGENTSERVER_CACHE_DIR"):
        return Path(chosen).resolve()
    if os.geteuid() == 0:
        # Root's home is closed to the unprivileged user who then runs PostgreSQL.
        return Path("/var/cache/agentserver")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "agentserver"


def program(name: str) -> Path:
    """The path of a PostgreSQL or Valkey program, which is fetched if need be."""
    return fetched(f"services-pg{POSTGRES_MAJOR}", PACKAGES) / "bin" / name


def fetched(name: str, packages: list[str]) -> Path:
    """A directory in the cache, with these conda-forge packages installed in it."""
    prefix = cache_dir() / name
    if not (prefix / ".complete").exists():
        _install_once(prefix, packages)
    return prefix


def _install_once(prefix: Path, packages: list[str]) -> None:
    if not prefix.parent.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        prefix.parent.chmod(0o755)
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".complete").exists():
            _download(prefix, packages, lock.fileno())
            (prefix / ".complete").touch()


def _download(prefix: Path, packages: list[str], lock: int) -> None:
    print(f"Fetching {', '.join(packages)} from conda-forge into {prefix}", file=sys.stderr)
    # In a process of its own, so that the solver's memory is given back.
    script = Path(__file__).with_name("download.py")
    command = [sys.executable, "-P", str(script), str(prefix), *packages]
    if subprocess.run(command, umask=0o022, pass_fds=[lock]).returncode:
        raise EmbeddedError(
            "Could not fetch PostgreSQL and Valkey from conda-forge. Check the network and try "
            "again, or set DATABASE_URI and REDIS_URI to servers of your own."
        )
