"""Packing the running installation as a wheel, since no index has the server."""

import hashlib
import io
from base64 import urlsafe_b64encode
from importlib import metadata
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import agentserver
from agentserver.project.env import ConfigError
from agentserver.project.nameclashes import OUR_APPS

_WHEEL = "Wheel-Version: 1.0\nGenerator: agentserver\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def installation() -> metadata.Distribution:
    try:
        return metadata.distribution("agentserver")
    except metadata.PackageNotFoundError:
        raise ConfigError("The server is not installed here. Install it with pip.") from None


def pack() -> tuple[str, bytes]:
    """The wheel's name and content. The same installation always gives the same bytes."""
    installed = installation()
    stem = f"agentserver-{installed.version}"
    files = _sources()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if text := installed.read_text(name):
            files[f"{stem}.dist-info/{name}"] = text.encode()
    record = f"{stem}.dist-info/RECORD"
    rows = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[record] = "".join([*rows, f"{record},,\n"]).encode()

    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            entry = ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", buffer.getvalue()


def _sources() -> dict[str, bytes]:
    # From the folders, since the record of an editable installation lists none of their files.
    home = Path(agentserver.__file__).parents[1]
    found = (
        file.relative_to(home)
        for package in ("agentserver", *OUR_APPS)
        for file in (home / package).rglob("*")
        if file.is_file()
    )
    return {
        file.as_posix(): (home / file).read_bytes()
        for file in sorted(found)
        if not {"__pycache__", "node_modules"} & set(file.parts)
    }


def _digest(data: bytes) -> str:
    return urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
