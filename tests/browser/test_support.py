"""Support staff find a conversation and read it."""

import io
import wave
from base64 import b64encode

from playwright.sync_api import expect

from tests.browser.test_console import go_to, shoot
from tests.console.support import paused, say
from tests.harness import eventually

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501
REPLY = f"""## Your **options**

| Item | Price |
|---|---|
| Teapot | 5 |

<script>window.ran = 1</script> [click](javascript:window.ran=1)
![tracker](http://elsewhere.invalid/a.png) ![chart](data:image/png;base64,{PIXEL})
"""


def silence():
    with wave.open(recording := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(16000))
    return b64encode(recording.getvalue()).decode()


def search(page, text):
    with page.expect_navigation():
        page.get_by_label("Search").fill(text)
        page.keyboard.press("Enter")
    return page.locator("tbody tr")


def test_finding_a_customer_and_the_place_in_a_long_chat(sign_in, deployment, client):
    for number in range(100, 160):
        client.threads.create(metadata={"ticket": f"ZD-7{number}"})
    customer = deployment.client(headers={"x-user": "Cust-71"})
    thread_id = customer.threads.create(metadata={"ticket": "ZD-7071"})["thread_id"]
    messages = [f"Message {number}." for number in range(250)]
    messages[20] = "My mauve teapot leaks."
    customer.runs.wait(thread_id, "asks", input={"messages": messages})
    page = sign_in("audrey")
    go_to(page, "Threads")
    eventually(lambda: search(page, "mauve teapot").count())
    for label, text in (
        ("Approval inbox", "ZD-7071"),
        ("Runs", "cust-71"),
        ("Audit trail", thread_id[-8:]),
        ("Threads", "mauve teapot"),
    ):
        go_to(page, label)
        rows = search(page, text)
        expect(rows.first).to_contain_text(thread_id[-8:])
        expect(rows.filter(has_not_text=thread_id[-8:])).to_have_count(0)
    expect(rows).to_contain_text("Cust-71")
    shoot(page, "search")

    rows.get_by_role("link").first.click()
    expect(page.locator(".match")).to_contain_text("My mauve teapot leaks.")
    expect(page.locator(".match")).to_be_in_viewport()
    page.get_by_role("link", name="150 later messages").click()
    expect(page.locator("article").first).to_contain_text("Message 100.")
    page.get_by_role("link", name="50 later messages").click()
    expect(page.locator("article").last).to_contain_text("Message 249.")


def test_reading_markdown_thinking_media_and_long_text(sign_in, client):
    sent = [
        {"type": "text", "text": "Look at __this__ " + "word " * 5000 + "the end"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}},
        {"type": "image_url", "image_url": {"url": "http://elsewhere.invalid/b.png"}},
        {"type": "input_audio", "input_audio": {"data": silence(), "format": "wav"}},
        {"type": "file", "base64": "aGVsbG8=", "mime_type": "application/pdf", "filename": "a.pdf"},
    ]
    reply = [{"type": "thinking", "thinking": "Offer a *refund*."}, {"type": "text", "text": REPLY}]
    messages = [*say(sent)["messages"], {"role": "assistant", "content": reply}]
    thread_id = paused(client, "asks", {"messages": messages})
    page = sign_in("audrey")  # Its fixture fails the test if the page asks another host.
    page.goto(f"/admin/threads/thread/{thread_id}/")
    user, assistant = page.locator("article.user"), page.locator("article.assistant")

    expect(assistant.get_by_role("heading").locator("strong")).to_have_text("options")
    expect(assistant.get_by_role("cell", name="Teapot")).to_be_visible()
    expect(assistant).to_contain_text("<script>window.ran = 1</script>")
    expect(assistant.get_by_role("link")).to_have_text(["Image tracker at elsewhere.invalid"])
    expect(assistant.locator("em")).to_be_hidden()
    assistant.get_by_text("Thinking").click()
    expect(assistant.locator("em")).to_be_visible()
    for picture in (assistant.locator("img"), user.locator("img")):
        picture.scroll_into_view_if_needed()
        expect(picture).to_have_js_property("naturalWidth", 1)
    shoot(page, "media")
    user.locator("audio").evaluate("player => { player.preload = 'auto'; player.load() }")
    expect(user.locator("audio")).to_have_js_property("duration", 1)
    with page.expect_download() as download:
        user.get_by_role("link", name="File a.pdf").click()
    assert download.value.path().read_bytes() == b"hello"

    expect(user).to_contain_text("Look at __this__")
    expect(user).not_to_contain_text("the end")
    with page.expect_popup() as whole:
        user.get_by_role("link", name="Open whole").click()
    expect(whole.value.locator("body")).to_contain_text("word the end")
    assert page.evaluate("window.ran") is None


def test_reading_the_store_and_filtering_feedback(sign_in, client, http, thread_id):
    client.store.put_item(["users", "Cust-72"], "tastes", {"likes": "Lapsang"})
    keys = {"polite": 1, "correct": 0}
    events = client.runs.stream(thread_id, "asks", input=say("hi"), feedback_keys=list(keys))
    [urls] = [event.data for event in events if event.event == "feedback"]
    for key, score in keys.items():
        http.post(urls[key], json={"score": score}).raise_for_status()
    page = sign_in("audrey")
    go_to(page, "Store")
    eventually(lambda: search(page, "cust-72").count())
    expect(page.locator("tbody tr")).to_contain_text('{"likes": "Lapsang"}')

    go_to(page, "Feedback")
    ours = page.get_by_role("row").filter(has_text=thread_id[-8:])
    for label, value, key in (("Key", "polite", "polite"), ("Score to", "0", "correct")):
        page.get_by_label(label, exact=True).fill(value)
        page.get_by_role("button", name="Filter").click()
        expect(ours).to_have_count(1)
        expect(ours).to_contain_text(key)
        page.get_by_role("link", name="Clear").click()
        expect(ours).to_have_count(2)
