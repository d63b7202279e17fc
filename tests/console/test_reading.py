"""What pages do with content that is long, or not plain text."""

import html
import re
from base64 import b64encode

import pytest

from agentserver.console import transcript
from agentserver.console.blocks import Media, Text
from tests.console.support import paused, say

DATA = b64encode(b"<script>content</script>").decode()


def opened(staff, path, **query):
    """The response to each link of a page that opens something whole."""
    links = re.findall(r'(?:href|src)="/admin/([^"]*whole=[^"]*)"', staff.get(path, **query).text)
    return [staff.get(html.unescape(link)) for link in dict.fromkeys(links)]


@pytest.mark.parametrize(
    ("block", "read"),
    [
        ({"type": "thinking", "thinking": "Hm", "signature": "x"}, Text("Hm", "thinking")),
        ({"type": "reasoning", "reasoning": "Hm"}, Text("Hm", "thinking")),
        ({"type": "reasoning", "summary": [{"text": "Hm"}]}, Text("Hm", "thinking")),
        ({"type": "redacted_thinking", "data": DATA}, Text("", "thinking")),
        (
            {
                "type": "image",
                "source": {"type": "base64", "media_type": "image/gif", "data": DATA},
            },
            Media("image", "image/gif", base64=DATA),
        ),
        (
            {"type": "image_url", "image_url": "https://a.test/b"},
            Media("image", url="https://a.test/b"),
        ),
        (
            {"type": "input_audio", "input_audio": {"data": DATA, "format": "mp3"}},
            Media("audio", "audio/mp3", base64=DATA),
        ),
        (
            {
                "type": "file",
                "file": {"filename": "a", "file_data": f"data:text/csv;base64,{DATA}"},
            },
            Media("file", "text/csv", "a", base64=DATA),
        ),
        ({"type": "text-plain", "text": "Hi"}, Media("file", "text/plain", text="Hi")),
        ({"type": "image", "source": 7, "url": []}, Media("image", "image/png")),
    ],
)
def test_each_providers_blocks_are_understood(block, read):
    assert transcript.message({"role": "assistant", "content": [block]}).parts == [read]


def test_content_that_could_run_a_script_is_only_downloaded(client, auditor):
    kinds = ("text/html", "image/svg+xml", "image/png\r\nX: y")
    files = [{"type": "image", "base64": DATA, "mime_type": kind} for kind in kinds]
    unsafe = {"type": "file", "url": "javascript:alert(1)"}
    path = f"threads/thread/{paused(client, 'asks', say([*files, unsafe]))}/"
    assert 'href="javascript' not in auditor.get(path).text
    assert len(responses := opened(auditor, path)) == 3
    for response in responses:
        assert response.content == b"<script>content</script>"
        assert response.headers["content-type"] == "application/octet-stream"
        assert response.headers["content-disposition"].startswith("attachment")


def test_whatever_is_cut_opens_whole_with_its_secrets_hidden(deployment, client, auditor):
    long = "word " * 5000 + "the end"
    metadata = {"notes": long, "api_key": "metadata-secret"}
    thread_id = client.threads.create(metadata=metadata)["thread_id"]
    client.runs.wait(thread_id, "asks", input={"messages": [long], "seen": "z" * 2_000_000 + long})
    client.store.put_item(["cut"], "long", {"notes": long})
    run_id = client.runs.list(thread_id)[0]["run_id"]
    for path, query, count in (
        (f"threads/thread/{thread_id}/", {}, 3),
        (f"threads/thread/{thread_id}/checkpoints/", {}, 2),
        ("threads/thread/", {"q": thread_id}, 1),
        (f"runs/run/{run_id}/", {}, 2),
        ("store/storeitem/", {"namespace": "cut"}, 1),
    ):
        texts = [response.text for response in opened(auditor, path, **query)]
        assert len([text for text in texts if long in text]) == count, path
        assert not [text for text in texts if "metadata-secret" in text]
    link = opened(auditor, f"threads/thread/{thread_id}/")[0].url
    assert deployment.http().get(link).status_code == 302
    auditor.get(f"threads/thread/{thread_id}/", 404, whole="0" * 32)
    client.threads.delete(thread_id)
