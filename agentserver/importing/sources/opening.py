"""Which source the operator's text names."""

import re
from pathlib import Path

from agentserver.importing.options import Options
from agentserver.importing.sources import aegra
from agentserver.importing.sources.api import ApiSource
from agentserver.importing.sources.base import Source, SourceError
from agentserver.importing.sources.codec import Codec
from agentserver.importing.sources.postgres import Database, PostgresSource
from agentserver.importing.sources.sqlite import SqliteSource


def open_source(text: str, codec: Codec, options: Options) -> Source:
    text = text.strip()
    if re.match("https?://", text, re.IGNORECASE):
        return ApiSource(text, codec, options)
    if options.headers:
        raise SourceError("--header is only for a server's URL.")
    if re.match(r"postgres(ql)?(\+\w+)?://", text):
        database = Database(text)
        if aegra.wrote(database):
            return aegra.AegraSource(database, codec, unlisted=options.unlisted)
        return PostgresSource(database, codec)
    path = Path(re.sub(r"^sqlite(\+\w+)?:///", "", text)).expanduser()
    if path.is_file():
        return SqliteSource(path, codec)
    # What is not a plain path may hold a password.
    missing = "" if re.search("[@=:]", str(path)) else f"There is no file {path}. "
    raise SourceError(
        f"{missing}SOURCE must be a postgresql:// URI, a SQLite file, or a server's http(s):// URL."
    )
