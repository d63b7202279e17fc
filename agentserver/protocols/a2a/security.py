"""The part of an agent card that tells a client which credentials to send."""

from agentserver.auth import apikeys, callers
from agentserver.encoding import Json

_API_KEY = {"ApiKey": {"type": "apiKey", "in": "header", "name": "x-api-key"}}
_BEARER = {"Bearer": {"type": "http", "scheme": "bearer"}}
_V1_NAMES = {
    "apiKey": "apiKeySecurityScheme",
    "http": "httpAuthSecurityScheme",
    "oauth2": "oauth2SecurityScheme",
    "openIdConnect": "openIdConnectSecurityScheme",
    "mutualTLS": "mtlsSecurityScheme",
}


def card_fields() -> Json:
    """The schemes and which of them are needed, for both versions. An open server has none."""
    schemes, needed = _declared()
    if not schemes:
        return {}
    needed = needed or [{name: []} for name in schemes]
    return {
        "securitySchemes": {name: scheme | _to_v1(scheme) for name, scheme in schemes.items()},
        "security": needed,
        "securityRequirements": [
            {"schemes": {name: {"list": scopes} for name, scopes in each.items()}}
            for each in needed
        ],
    }


def _declared() -> tuple[Json, list[Json]]:
    """OpenAPI's `securitySchemes` and `security`, which are also those of A2A 0.3."""
    auth = callers.config()
    if not auth.path:
        return _API_KEY if apikeys.required else {}, []
    if auth.openapi and auth.openapi.securitySchemes:
        return auth.openapi.securitySchemes, auth.openapi.security
    return _BEARER | _API_KEY, []  # What the handler reads is unknown. These two are the usual.


def _to_v1(scheme: Json) -> Json:
    if not (kind := _V1_NAMES.get(scheme.get("type", ""))):
        return {}
    fields = {"location" if key == "in" else key: scheme[key] for key in scheme if key != "type"}
    if "flows" in fields:  # Version 1.0 has room for one.
        fields["flows"] = dict(list(fields["flows"].items())[:1])
    return {kind: fields}
