"""How encryption fails. No message quotes data, a key, or what a handler raised."""

from rest_framework.exceptions import APIException


class EncryptionError(APIException):
    status_code = 503


class Undecryptable(EncryptionError):
    default_detail = (
        "Stored data cannot be decrypted: it is damaged, or its key is in neither "
        "LANGGRAPH_AES_KEY nor LANGGRAPH_AES_FALLBACK_KEYS, or it needs encryption.path."
    )
