"""Turning text into PostgreSQL's `tsvector` and `tsquery`.

The words are split here, because PostgreSQL's own parser depends on the database's locale, keeps
accents, and takes a sentence of Chinese for one word.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from zlib import crc32

LONGEST_TEXT = 200_000
LONGEST_PHRASE = 32

# Scripts that put no space between words: Thai to Khmer, kana, and Chinese.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_ACCENTS = re.compile("[\u0300-\u036f]")
_BASE64 = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{200,}")
_LONGEST_WORD = 64
_PASSAGE_CHARACTERS = 16_000
# PostgreSQL drops a word's places after this many, and a vector may take a megabyte.
_MOST_PLACES, _MOST_WORDS = 255, 3500


def split(text: str) -> list[str]:
    """The words of a text, without letter case, accents or punctuation."""
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    return [word[:_LONGEST_WORD] for word in _WORD.findall(text.casefold())]


def phrase(text: str) -> str:
    """A `tsquery` for the text's words in their order. It is empty if there are none."""
    return " <-> ".join(f"'{word}'" for word in split(text)[:LONGEST_PHRASE])


def having(text: str, groups: Iterable[Iterable[str]]) -> list[int]:
    """The numbers of those groups of texts in which one has the text's words in their order."""
    wanted = f" {' '.join(split(text))} "
    return [
        number
        for number, texts in enumerate(groups)
        if wanted.strip() and any(wanted in f" {' '.join(split(each))} " for each in texts)
    ]


def passages(texts: Iterable[str]) -> Iterator[list[str]]:
    """Group texts so that a new or changed one leaves the other groups as they were.

    Each text decides by its own content whether a group ends with it.
    """
    group: list[str] = []
    for text in texts:
        group.append(text := text[:LONGEST_TEXT])
        if crc32(text.encode(errors="replace")) % _PASSAGE_CHARACTERS < len(text):
            yield group
            group = []
    if group:
        yield group


def vectors(texts: list[str]) -> Iterator[str]:
    """The texts as `tsvector`s: one, or several that overlap by the longest phrase."""
    # The empty word leaves a gap, so that no phrase reaches from one text into the next.
    found = [word for text in texts for word in (*split(_BASE64.sub(" ", text)), "")]
    start = 0
    while start < len(found):
        places: dict[str, list[int]] = {}
        for length, word in enumerate(found[start : start + _MOST_WORDS], 1):
            places.setdefault(word, []).append(length)
            if word and len(places[word]) == _MOST_PLACES:
                break
        places.pop("", None)
        if places:
            yield " ".join(f"'{word}':{','.join(map(str, at))}" for word, at in places.items())
        start += length if start + length == len(found) else length - LONGEST_PHRASE
