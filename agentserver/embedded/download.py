"""A script: `download.py PREFIX SPEC...` installs conda-forge packages into PREFIX."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from rattler import Client, Gateway, VirtualPackage, install, solve


async def download(prefix: Path, specs: list[str]) -> None:
    scratch = prefix.with_name("downloads")
    shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted attempt left.
    client = Client.default_client()
    records = await solve(
        ["conda-forge"],
        specs,
        gateway=Gateway(cache_dir=scratch / "index", client=client),
        virtual_packages=VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"Downloading {len(records)} packages, {megabytes:.0f} MB (once)", file=sys.stderr)
    await install(
        records, prefix, cache_dir=scratch / "packages", client=client, execute_link_scripts=False
    )
    shutil.rmtree(scratch)


if __name__ == "__main__":
    try:
        asyncio.run(download(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
    # Rattler's native threads may still call into Python while the interpreter shuts down.
    os._exit(0)
