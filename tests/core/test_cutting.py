"""Large events are cut where their content says, so an insertion changes few pieces."""

import random
from base64 import b64encode

import pytest

from agentserver.events import cutting

_NOISE = random.Random(1).randbytes(1_200_000)
_WORDS = [
    "we",
    "have",
    "seen",
    "that",
    "it",
    "is",
    "as",
    "good",
    "a",
    "way",
    "to",
    "get",
    "the",
    "work",
    "done",
    "as",
    "any",
    "other",
    "one",
]
CONTENTS = {
    "hex": _NOISE.hex().encode(),
    "base64": b64encode(_NOISE),
    "prose": " ".join(_WORDS[byte % len(_WORDS)] for byte in _NOISE[:300_000]).encode(),
    "chinese": "".join(chr(0x4E00 + byte * 7) for byte in _NOISE[:400_000]).encode(),
    "russian": "".join(chr(0x430 + byte % 32) for byte in _NOISE[:500_000]).encode(),
    "records": b"".join(b'{"says": "a word", "id": %06d},' % n for n in range(40_000)),
    "a repeated sentence": b"The quick brown fox jumps over the lazy dog. " * 50_000,
    "one letter": b"y" * 2**21,
}


def pieces(data, cutter=None):
    found = [piece for batch in (cutter or cutting.Cutter({})).batches(data) for piece in batch]
    assert b"".join(piece.content for piece in found) == data
    return dict(found)


@pytest.mark.parametrize("kind", CONTENTS)
def test_an_insertion_changes_few_pieces(kind):
    data = CONTENTS[kind]
    before, after = pieces(data), pieces(data[:100] + b"something new" * 99 + data[100:])
    assert sum(len(after[digest]) for digest in after.keys() - before.keys()) < 150_000


def test_an_earlier_cut_is_not_trusted_where_the_content_has_changed():
    data, first = CONTENTS["hex"], cutting.Cutter({})
    before = pieces(data, first)
    after = pieces(data[:1000] + b"!" + data[1001:], cutting.Cutter(first.cuts))
    assert all(before.get(digest, content) == content for digest, content in after.items())
    assert 1 <= len(after.keys() - before.keys()) <= 3
