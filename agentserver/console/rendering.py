"""Markdown and media as safe HTML. The page loads nothing from another host: it only links."""

import mimetypes
import re
from base64 import b64decode
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from django.http import HttpResponse
from django.template.defaultfilters import filesizeformat
from django.utils.html import format_html
from django.utils.http import content_disposition_header
from django.utils.safestring import mark_safe

from agentserver.api.errors import BadRequest
from agentserver.console import blocks, display, whole
from agentserver.encoding import storable

# A browser runs no script in these. Anything else, SVG and PDF included, is only downloaded.
_PLAYABLE = re.compile(r"(image)/(?:png|jpe?g|gif|webp|avif|bmp)|(audio|video)/[a-z0-9.-]{1,40}")
_ELEMENTS = {
    "image": '<a href="{0}" target="_blank"><img src="{0}" alt="{1}" loading="lazy"></a>',
    "audio": '<audio src="{0}" aria-label="{1}" controls preload="none"></audio>',
    "video": '<video src="{0}" aria-label="{1}" controls preload="none"></video>',
}
_EMBEDDED = re.compile(r"(?<=\]\()data:image/\w+;base64,[A-Za-z0-9+/=]+")
_TAGS = "a blockquote br code em h1 h2 h3 h4 h5 h6 hr img li ol p pre s strong ul"
_TABLE_TAGS = "table tbody td th thead tr"


def markdown(text: str) -> str:
    """Render a model's Markdown. HTML in it stays text."""
    import nh3  # Late, like the parser, since most processes never render a page.

    served = set()

    def serve(found: re.Match[str]) -> str:
        served.add(address := _address(blocks.from_url("image", found[0])))
        return address

    def checked(tag: str, attribute: str, value: str) -> str | None:
        return None if attribute == "src" and value not in served else value

    short = _EMBEDDED.sub(serve, text)
    html = nh3.clean(
        _parser().render(storable(short[: display.LONGEST_TEXT]), {"served": served}),
        tags={*_TAGS.split(), *_TABLE_TAGS.split()},
        attributes={"a": {"href", "title"}, "img": {"src", "alt"}, "ol": {"start"}},
        attribute_filter=checked,
        url_schemes={"http", "https", "mailto"},
        set_tag_attribute_values={"a": {"target": "_blank"}},
    )
    if (rest := len(short) - display.LONGEST_TEXT) > 0:
        html += format_html("<p>{} {}</p>", display.left_out(rest), whole.link(text))
    return mark_safe(html)


@cache
def _parser() -> Any:
    from markdown_it import MarkdownIt

    def image(renderer: Any, tokens: Any, at: int, options: Any, env: Any) -> str:
        source, name = tokens[at].attrGet("src"), tokens[at].content
        if source in env["served"]:
            return renderer.image(tokens, at, options, env)
        return media(blocks.Media("image", name=name, url=source))

    parser = MarkdownIt("js-default", {"breaks": True})
    parser.add_render_rule("image", image)
    return parser


def media(item: blocks.Media) -> str:
    """A picture or a player if the message holds the content, and otherwise a link."""
    label = display.clipped(f"{item.what.capitalize()} {item.name}".strip(), display.LONGEST_CELL)
    if item.text:
        return whole.link(item.text, label)
    if item.base64:
        if element := _element(item):
            return format_html(_ELEMENTS[element], _address(item), label)
        size = filesizeformat(len(item.base64.rstrip("=")) * 3 // 4)
        return format_html('<a href="{}" download>{} ({})</a>', _address(item), label, size)
    if host := _web_host(item.url):
        link = '<a href="{}" target="_blank" rel="noopener noreferrer">{} at {}</a>'
        return format_html(link, storable(item.url), label, display.clipped(host, 100))
    return format_html("{} {}", label, display.openable(item.url or "(not stored here)", 200))


def _element(item: blocks.Media) -> str | None:
    playable = _PLAYABLE.fullmatch(item.mime_type)
    return playable and (playable[1] or playable[2])


def _web_host(url: str) -> str | None:
    try:
        return urlsplit(url).hostname if url.lower().startswith(("http://", "https://")) else None
    except ValueError:
        return None


def _address(item: blocks.Media) -> str:
    return whole.url(f"{item.mime_type} {item.name} {item.base64}", lambda: _content(item))


def _content(item: blocks.Media) -> HttpResponse:
    try:
        data = b64decode(f"{item.base64}==", altchars="-_")
    except ValueError:
        raise BadRequest(f"The message's {item.what} is not valid base64.") from None
    if _element(item):
        return HttpResponse(data, content_type=item.mime_type)
    name = re.sub(r"[^\w .-]", "_", item.name)[:100]
    name = name or f"{item.what}{mimetypes.guess_extension(item.mime_type) or ''}"
    response = HttpResponse(data, content_type="application/octet-stream")
    response["Content-Disposition"] = content_disposition_header(True, name) or ""
    return response
