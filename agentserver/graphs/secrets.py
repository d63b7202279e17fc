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
_LOGIN = re.compile(r"^([a-zA-Z][\w+.-]{0,40}://)[^/\s]*@")


@lru_cache(maxsize=1024)
def is_secret(name: str) -> bool:
    """True of `openai_api_key`, `x-auth` and `accessToken`; not of `max_tokens` or `author`."""
    words = [word.lower() for word in _WORD.findall(name)]
    return any(map(_SECRET_WORD.fullmatch, words)) or bool(_SECRET_TOKENS.search(" ".join(words)))


def without_login(text: str) -> str:
    """A URL without its user and password, which are secret whatever the value is called."""
    return _LOGIN.sub(r"\1", text, count=1) if "@" in text else text
