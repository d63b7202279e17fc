"""Which config values are secrets, going by their names."""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r"(api|access|secret|private)?keys?|(o|basic)?auth|authori[sz]ation|authentication"
    r"|.*(token|secrets?|passwords?|passwd|passphrase|credentials?)"
    r"|bearer|cookies?|dsn|jwt|pwd"
)
# Elsewhere "tokens" is a count, as in `max_tokens`.
_SECRET_TOKENS = re.compile(r"(access|api|refresh|session) tokens")
# Any other key or token counts as a secret, since it may be named after a service: `stripe_key`.
_PLAIN_KEYS = (
    "cache|category|column|config|context|customer|dedupe?|field|feedback|foreign|group"
    "|idempotency|index|input|issue|item|lookup|memory|message|object|order|output|partition"
    "|range|record|row|shard|sort|state|tenant|thread|ticket"
)
_PLAIN_NAME = re.compile(
    rf"(({_PLAIN_KEYS}) )+keys?"
    r"|(\w+ )*((max|min|num|total|per)( (input|output|new|completion))?|bos|eos|pad|stop) token"
    r"|(\w+ )*token (budget|count|limit|usage)s?"
)
_SECRET_VALUE = re.compile(
    r"(sk-|[sr]k_(live|test)_|gh[opsu]_|github_pat_|xox[abp]-|lsv2_|AIza)[\w-]{20,}"
    r"|(Bearer )?eyJ[\w-]+\.[\w-]+\.[\w-]+"
)
_LOGIN = re.compile(r"^([a-zA-Z][\w+.-]{0,40}://)[^/\s]*@")


@lru_cache(maxsize=1024)
def is_secret(name: str) -> bool:
    """True of `openai_api_key`, `x-auth` and `accessToken`; not of `max_tokens` or `author`."""
    return _name_a_secret(_words(name))


@lru_cache(maxsize=1024)
def is_hidden_from_staff(name: str) -> bool:
    """As `is_secret`, but not of `max_token` or `sort_key`, which staff need to see."""
    if _PLAIN_NAME.fullmatch(" ".join(words := _words(name))):
        words = [word for word in words if word not in ("key", "keys", "token")]
    return _name_a_secret(words)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _name_a_secret(words: list[str]) -> bool:
    return any(map(_SECRET_WORD.fullmatch, words)) or bool(_SECRET_TOKENS.search(" ".join(words)))


def looks_secret(text: str) -> bool:
    """Whether a text has the form of a well-known service's key, whatever it is called."""
    return bool(_SECRET_VALUE.fullmatch(text))


def without_login(text: str) -> str:
    """A URL without its user and password, which are secret whatever the value is called."""
    return _LOGIN.sub(r"\1", text, count=1) if "@" in text else text


def is_plain_word(segment: str) -> bool:
    """Whether the first part of a webhook's path, such as `hooks`, is too plain to be a secret."""
    return bool(re.fullmatch(r"[a-z]{0,12}|v[0-9]", segment))
