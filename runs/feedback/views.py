"""The API view that takes feedback through a pre-signed URL."""

from typing import Any

from django.http import HttpResponse
from rest_framework.request import Request

from agentserver.api.errors import TooLarge
from agentserver.api.responses import reply
from agentserver.api.serializers import represented
from agentserver.api.views import ApiView, endpoint
from agentserver.encoding import Json
from runs.feedback import operations, tokens
from runs.feedback.serializers import Opinion, OpinionWithMetadata, Receipt

_MOST_BYTES = 64 * 2**10


class SubmitFeedback(ApiView):
    public = True  # The token is the credential.
    http_method_names = ["get", "post"]  # A link checker's HEAD must not vote.

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        self.subject = tokens.subject_of(kwargs["token"])
        if (
            int(request.META.get("CONTENT_LENGTH") or 0) + len(request.META["QUERY_STRING"])
            > _MOST_BYTES
        ):
            raise TooLarge(f"Feedback is limited to {_MOST_BYTES} bytes.")

    @endpoint(body=OpinionWithMetadata, returns=Receipt)
    def post(self, request: Request, token: str, body: Json) -> HttpResponse:
        """Give feedback through a URL from a run's `feedback` event."""
        return self._record(body)

    @endpoint(query=Opinion, returns=Receipt)
    def get(self, request: Request, token: str, query: Json) -> HttpResponse:
        """Give feedback by following a link from a run's `feedback` event."""
        return self._record(query)

    def _record(self, given: Json) -> HttpResponse:
        receipt = represented(Receipt, operations.record(self.subject, given))
        return reply(receipt, headers={"Cache-Control": "no-store"})
