"""The routes that serve UI components to the JavaScript SDK's `LoadExternalComponent`."""

import json
import re
from hashlib import sha256
from urllib.parse import quote

from django.conf import settings
from django.http import HttpResponse
from django.utils.cache import get_conditional_response
from django.utils.html import escape
from rest_framework.request import Request

from agentserver.api.errors import NotFound
from agentserver.api.serializers import Options, Text
from agentserver.api.views import ApiView, endpoint
from agentserver.encoding import Json
from agentserver.protocols.ui import builds
from agentserver.protocols.ui.bundler import Files

_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
# With these written as escapes, a JSON string can neither end its attribute nor hold a placeholder.
_INERT = {ord(character): f"\\u{ord(character):04x}" for character in "<>&'{}"}


class ComponentRequest(Options):
    name = Text(max_length=1000, help_text="The name in the UI message.")


class Component(ApiView):
    @endpoint(body=ComponentRequest, returns={(200, "text/html"): str}, tags=["ui"])
    def post(self, request: Request, key: str, body: Json) -> HttpResponse:
        """The tags that load a bundle and render one of its components."""
        files, folder = _bundle(key), escape(f"{_base_url(request)}/ui/{quote(key)}")
        styles = [name for name in files if name.endswith(".css")]
        links = "".join(f'<link rel="stylesheet" href="{folder}/{quote(each)}">' for each in styles)
        call = _render_call(key, body["name"])
        return HttpResponse(
            f"{links}<script src=\"{folder}/entrypoint.js\" onload='{call}'></script>"
        )


class Asset(ApiView):
    public = True  # Plain tags load these, so no credentials come along.

    @endpoint(returns={(200, "text/javascript"): str, (200, "text/css"): str}, tags=["ui"])
    def get(self, request: Request, key: str, file: str) -> HttpResponse:
        """A script or stylesheet of a bundle."""
        if (text := _bundle(key).get(file)) is None:
            raise NotFound(f"The UI bundle {key!r} has no file {file!r}.")
        kind = "text/css" if file.endswith(".css") else "text/javascript"
        response = HttpResponse(text, f"{kind}; charset=utf-8")
        response["ETag"] = etag = f'"{sha256(response.content).hexdigest()}"'
        response["Cache-Control"] = "no-cache"
        response["X-Content-Type-Options"] = "nosniff"
        return get_conditional_response(request, etag, response=response) or response


def _bundle(key: str) -> Files:
    if (files := builds.current().get(key)) is None:
        raise NotFound(
            f"There is no UI bundle {key!r}. See `ui` in the config, and the start-up log."
        )
    return files


def _render_call(key: str, name: str) -> str:
    """The script that renders a component. The client fills in its placeholder.

    The bundler derives the global's name from the key, by UTF-16 unit.
    """
    suffix = re.sub(r"[^a-zA-Z0-9]", lambda found: "__" if ord(found[0]) > 0xFFFF else "_", key)
    return f'__LGUI_{suffix}.render({json.dumps(name).translate(_INERT)}, "{{{{shadowRootId}}}}")'


def _base_url(request: Request) -> str:
    """The server's URL for a page. Off loopback it has no scheme, to work behind a TLS proxy."""
    host = request.headers.get("Host", "")
    scheme = f"{request.scheme}:" if _LOOPBACK.fullmatch(host) else ""
    return settings.PUBLIC_URL or f"{scheme}//{host}{settings.MOUNT_PREFIX}"
