"""What the mock model says, whichever provider's wire carries it."""

import hashlib
import json
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from uuid import uuid4

THOUGHT = 'They ask about the "weather" ☂.\n\n  I should check. '
INPUT_TOKENS, OUTPUT_TOKENS = 11, 7
CACHED_TOKENS = 4
"""Of the input of a request for the weather in "Cached"."""
STALL = "~"
"""A streamed reply goes no further than this character."""
stalled_texts = []


class Refused(Exception):
    """A request that the provider would answer with 400."""


@dataclass
class Prompt:
    """A request's last user text, the tool results after it, and all of its images."""

    text: str = ""
    results: list = field(default_factory=list)
    images: list = field(default_factory=list)

    def take_text(self, text):
        self.text, self.results = text, []

    def take_image(self, encoded):
        self.images.append(b64decode(encoded.rpartition(",")[2], validate=True))


@dataclass
class Reply:
    text: str = ""
    calls: dict = field(default_factory=dict)
    """Each call's arguments, as JSON text, by its id."""

    @property
    def cached(self):
        return CACHED_TOKENS if '{"city": "Cached"}' in self.calls.values() else 0


def reply_to(prompt):
    """Calls `forecast` for each city of "weather A B", then reports. Repeats any other text."""
    if prompt.results:
        return Reply(f"Forecast: {', '.join(prompt.results)}")
    if prompt.text.startswith("weather "):
        cities = prompt.text.split()[1:]
        calls = {new_id("call"): json.dumps({"city": city}) for city in cities}
        return Reply("Let me look." if STALL in prompt.text else "", calls)
    return Reply(" ".join([f"You said: {prompt.text}", *map(fingerprint, prompt.images)]))


def was_stopped(content):
    """Whether an assistant message is only the text of a stalled reply, and needs no reasoning."""
    texts = [part.get("text") for part in parts(content)]
    return all(texts) and any(each.startswith("".join(texts)) for each in stalled_texts)


def fingerprint(image):
    return hashlib.sha256(image).hexdigest()[:12]


def signature(thought):
    return b64encode(hashlib.sha512(thought.encode()).digest()).decode()


def new_id(prefix):
    return f"{prefix}_{uuid4().hex}"


def pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def parts(content, kind="text"):
    """A message's content as a list, for which a plain string is short."""
    return [{"type": kind, "text": content}] if isinstance(content, str) else content or []


def refuse_unknown_fields(given, param_type):
    """`param_type` is the provider's own description of this part of a request."""
    if unknown := given.keys() - param_type.__annotations__.keys():
        raise Refused(f"Unknown fields in {param_type.__name__}: {sorted(unknown)}")
