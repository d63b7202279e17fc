"""API errors, and how any exception becomes a `{"detail": text}` response."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.core.exceptions import TooManyFieldsSent
from django.http import Http404, HttpResponse
from langgraph_sdk import Auth
from rest_framework import exceptions
from rest_framework.exceptions import APIException
from starlette.exceptions import HTTPException

from agentserver.db import DATABASE_FAULTS, count_fault
from agentserver.encoding import dumps

logger = logging.getLogger(__name__)


class BadRequest(APIException):
    status_code = 400


class Unauthorized(APIException):
    status_code = 401
    default_detail = "Unauthorized"


class Forbidden(APIException):
    status_code = 403
    default_detail = "Forbidden"


class NotFound(APIException):
    status_code = 404


class Conflict(APIException):
    status_code = 409


class TooLarge(APIException):
    status_code = 413


class Invalid(APIException):
    status_code = 422


class TooMany(APIException):
    status_code = 429


@contextmanager
def graph_errors_as_400() -> Iterator[None]:
    """Turn an exception from a user's graph into a 400, since the server is not at fault."""
    try:
        yield
    except (*DATABASE_FAULTS, APIException, Auth.exceptions.HTTPException):
        raise
    except Exception as error:
        raise BadRequest(f"{type(error).__name__}: {error}") from error


def error_response(error: Exception, context: Any = None) -> HttpResponse:
    """Answer an exception. This is also DRF's exception handler."""
    status, detail, headers = describe_error(error)
    return HttpResponse(dumps({"detail": detail}), "application/json", status, headers=headers)


def describe_error(error: Exception) -> tuple[int, str, dict[str, str]]:
    """The status, text and headers that answer an exception."""
    match error:
        case exceptions.ValidationError():
            return 422, "; ".join(_problems(error.detail, ())), {}
        case exceptions.Throttled():
            return 429, str(error.detail), {"Retry-After": str(getattr(error, "wait", 1) or 1)}
        case APIException():
            return error.status_code, str(error.detail), {}
        case Auth.exceptions.HTTPException() | HTTPException():
            return error.status_code, error.detail, dict(error.headers or {})
        case TooManyFieldsSent():
            return 422, f"query: At most {settings.DATA_UPLOAD_MAX_NUMBER_FIELDS} parameters.", {}
        case Http404():
            return 404, "Not found", {}
    if isinstance(error, DATABASE_FAULTS):
        count_fault(error)
        logger.warning("The database is unavailable: %s", error)
        return 503, "The database is unavailable. Try again shortly.", {"Retry-After": "1"}
    logger.error("A request failed", exc_info=error)
    return 500, "Internal server error", {}


def _problems(detail: Any, path: tuple[str, ...]) -> Iterator[str]:
    """Flatten DRF's nested validation errors into `path: message` lines."""
    if isinstance(detail, dict):
        for key, inner in detail.items():
            yield from _problems(inner, path if key == "non_field_errors" else (*path, str(key)))
    elif isinstance(detail, list):
        for index, inner in enumerate(detail):
            yield from _problems(inner, path if isinstance(inner, str) else (*path, str(index)))
    else:
        yield f"{'.'.join(path) or 'body'}: {detail}"
