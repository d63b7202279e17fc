"""Records as a download, in CSV or JSON Lines."""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from django.http import StreamingHttpResponse

from agentserver.encoding import Json, dumps

FORMATS = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl"}

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def download(
    name: str, kind: str, columns: Sequence[str], batches: Iterable[list[Json]]
) -> StreamingHttpResponse:
    """Stream batches of records as a file. `kind` is a key of `FORMATS`."""
    pieces = _csv(columns, batches) if kind == "csv" else _json_lines(batches)
    headers = {"Content-Disposition": f'attachment; filename="{name}.{kind}"'}
    return StreamingHttpResponse(pieces, content_type=FORMATS[kind], headers=headers)


def _json_lines(batches: Iterable[list[Json]]) -> Iterator[bytes]:
    for batch in batches:
        yield b"".join(dumps(record) + b"\n" for record in batch)


def _csv(columns: Sequence[str], batches: Iterable[list[Json]]) -> Iterator[bytes]:
    yield codecs.BOM_UTF8 + _lines([columns])  # Without the mark, Excel does not read UTF-8.
    for batch in batches:
        yield _lines([_cell(record[name]) for name in columns] for record in batch)


def _lines(rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    """Format a CSV cell. An apostrophe keeps a spreadsheet from taking text for a formula."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value.isoformat() if isinstance(value, datetime) else value
