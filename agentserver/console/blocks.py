"""A message's content as text, thinking and media, from LangChain's blocks and the providers'."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from agentserver.encoding import Json

_MEDIA = {
    **dict.fromkeys(("image", "image_url", "input_image", "image_generation_call"), "image"),
    **dict.fromkeys(("audio", "input_audio"), "audio"),
    **dict.fromkeys(("video", "video_url"), "video"),
    **dict.fromkeys(("file", "input_file", "document", "text-plain", "media"), "file"),
}
_USUAL_TYPES = {"image": "image/png", "audio": "audio/wav", "video": "video/mp4"}


@dataclass
class Text:
    text: str
    kind: str = "text"
    """Or `thinking`, whose text is empty if the provider has encrypted it."""


@dataclass
class Media:
    """A picture, a recording or a file. It has one of `base64`, `text` and `url`, or none."""

    kind: ClassVar[str] = "media"

    what: str
    mime_type: str = ""
    name: str = ""
    base64: str = ""
    text: str = ""
    url: str = ""


@dataclass
class Other:
    kind: ClassVar[str] = "other"

    value: Any


Block = Text | Media | Other


def of_message(message: Json) -> Iterator[Block]:
    extras = message.get("additional_kwargs")
    extras = extras if isinstance(extras, dict) else {}
    blocks = list(_parse(message["content"]))
    if not any(block.kind == "thinking" for block in blocks) and (
        thought := _thought(extras.get("reasoning_content") or extras.get("reasoning"))
    ):
        yield Text(thought, "thinking")
    yield from blocks
    if isinstance(spoken := extras.get("audio"), dict):
        yield _media("audio", spoken)
        yield from _parse(spoken.get("transcript"))


def from_url(what: str, url: str, name: str = "") -> Media:
    """Media at an address, which may be a `data:` URL."""
    head, separator, data = url.partition(";base64,")
    if separator and head.startswith("data:"):
        return Media(what, head.removeprefix("data:").partition(";")[0], name, base64=data)
    return Media(what, name=name, url=url)


def _parse(content: Any) -> Iterator[Block]:
    match content:
        case None | "" | {"type": "tool_use" | "tool_call" | "function_call" | "input_json_delta"}:
            pass  # A call is among the message's calls too.
        case list():
            for each in content:
                yield from _parse(each)
        case (
            str(text)
            | {"type": "text" | "input_text" | "output_text", "text": str(text)}
            | {"type": "refusal", "refusal": str(text)}
        ):
            yield Text(text)
        case {"type": "thinking" | "redacted_thinking" | "reasoning" | "reasoning_content"}:
            yield Text(_thought(content), "thinking")
        case {"type": "non_standard", "value": inner}:
            yield from _parse(inner)
        case {"type": str(kind)} if kind in _MEDIA:
            yield _media(_MEDIA[kind], content)
        case _:
            yield Other(content)


def _thought(value: Any) -> str:
    if isinstance(value, dict):
        names = ("thinking", "reasoning", "reasoning_content", "text", "summary", "content")
        value = [value.get(name) for name in names]
    if isinstance(value, list):
        return "\n\n".join(filter(None, map(_thought, value)))
    return value if isinstance(value, str) else ""


def _media(what: str, block: Json) -> Media:
    # Providers put the details beside the type, under the type's name, or under `source`.
    fields = dict(block)
    for name in (block.get("type"), "source", "extras", "metadata"):
        if isinstance(name, str) and isinstance(block.get(name), dict):
            fields = {**block[name], **fields}

    def first(*names: str) -> str:
        return next((fields[n] for n in names if fields.get(n) and isinstance(fields[n], str)), "")

    name, data = (
        first("filename", "title", "file_id"),
        first("base64", "data", "file_data", "result"),
    )
    if url := first("url", "image_url", "file_url", "file_uri"):
        return from_url(what, url, name)
    if data.startswith("data:"):
        return from_url(what, data, name)
    mime_type = first("mime_type", "media_type")
    if not mime_type and (form := first("format", "output_format")):
        mime_type = f"{what}/{form}"
    match block:
        case {"source": {"type": "text", "data": str(text)}} | {"text": str(text)}:
            return Media(what, "text/plain", name, text=text)
    return Media(what, mime_type or _USUAL_TYPES.get(what, ""), name, base64=data)
