"""Opening stored values only as far as our saver needs to cut them.

An object stays the bytes that it was. Building it would run the project's code, and would turn it
into a dict for good if its class is missing here.
"""

import pickle
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from agentserver import compat
from agentserver.db import encryption
from agentserver.importing.sources.base import Refused

_SEND = ormsgpack.packb("langgraph.types") + ormsgpack.packb("Send")
_STR8 = 0xD9
_MOST_CLASSES = 1000


@dataclass(frozen=True)
class JsonText:
    """A value that cannot be read until it is known which language wrote it."""

    content: bytes


class Codec(SerializerProtocol):
    """Dumps as the project's serializer does, and loads without building objects."""

    def __init__(self, serde: SerializerProtocol, *, allow_pickle: bool) -> None:
        self.serde, self._allow_pickle = serde, allow_pickle
        self._classes: set[bytes] = set()
        self._decrypted = False

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self.serde.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        (kind, _, cipher), content = data[0].partition("+"), data[1]
        if cipher:
            content = self._decrypt(cipher, content)
        if kind == "msgpack":
            return self._unpack(content)
        if kind == "pickle":
            if not self._allow_pickle:
                raise Refused(
                    "It holds a pickle, and reading one can run any code. If you trust the "
                    "source, pass --allow-pickle."
                )
            return pickle.loads(content)
        if kind == "json":
            return JsonText(content)
        if kind not in ("null", "bytes", "bytearray"):
            raise Refused(f"It holds a value of type {kind!r}, from a serializer of its own.")
        return self.serde.loads_typed((kind, content))

    def python_json(self, text: JsonText) -> Any:
        return self.serde.loads_typed(("json", text.content))

    def notes(self) -> list[str]:
        notes = []
        if missing := sorted(filter(None, map(_missing_class, self._classes))):
            notes.append(
                f"The project lacks these classes: {', '.join(missing)}. Their objects are kept, "
                "but graphs get them as plain data until the classes can be imported."
            )
        if self._decrypted and not encryption.enabled():
            notes.append("The source is encrypted and the copy is not. See LANGGRAPH_AES_KEY.")
        return notes

    def _unpack(self, content: bytes) -> Any:
        return ormsgpack.unpackb(content, ext_hook=self._object, option=ormsgpack.OPT_NON_STR_KEYS)

    def _object(self, code: int, content: bytes) -> Any:
        """Only a snapshot and a `Send` are opened, since either may hold a whole conversation."""
        if code == compat.DELTA_SNAPSHOT_CODE:
            return compat.DeltaSnapshot(self._unpack(content))
        if content.startswith(_SEND, 1):
            module, name, (node, argument, *rest) = self._unpack(content)
            bare = ormsgpack.Ext(code, ormsgpack.packb((module, name, (node, None, *rest))))
            send = self.serde.loads_typed(("msgpack", ormsgpack.packb(bare)))
            send.arg = argument
            return send
        if len(self._classes) < _MOST_CLASSES:
            self._classes.add(content[1 : _after_text(content, _after_text(content, 1))])
        return ormsgpack.Ext(code, content)

    def _decrypt(self, cipher: str, content: bytes) -> bytes:
        if cipher != "aes":
            raise Refused(f"It is encrypted with {cipher!r}, which is not LangGraph's cipher.")
        if not find_spec("Crypto"):
            raise Refused("It is encrypted, and decrypting it needs the package pycryptodome.")
        for name in ("LANGGRAPH_AES_LEGACY_KEY", "LANGGRAPH_AES_KEY"):
            for key in encryption.given_keys(name):
                stock = EncryptedSerializer.from_pycryptodome_aes(key=key).cipher
                try:
                    clear = stock.decrypt(cipher, content)
                except ValueError:
                    continue
                self._decrypted = True
                return clear
        raise Refused("It is encrypted. Set LANGGRAPH_AES_LEGACY_KEY to the source's key.")


def _after_text(content: bytes, at: int) -> int:
    """Where a short MessagePack string ends. An object begins with its module's and class's."""
    if at + 1 >= len(content):
        return at
    return at + 2 + content[at + 1] if content[at] == _STR8 else at + 1 + (content[at] & 0x1F)


def _missing_class(names: bytes) -> str | None:
    """The class's name if it is not to be found. The source's word is no reason to import."""
    try:
        module, name = ormsgpack.unpackb(b"\x92" + names)
        if module in sys.modules:
            is_there = hasattr(sys.modules[module], name)
        else:
            is_there = bool(find_spec(module.partition(".")[0]))
    except (ValueError, TypeError, AttributeError):
        return None  # Not every object names a class.
    return None if is_there else f"{module}.{name}"
