"""Request and response bodies for feedback."""

import math
from typing import Any

from django.core.validators import RegexValidator
from rest_framework import serializers

from agentserver.api.serializers import Anything, Items, Object, Options, Text
from agentserver.encoding import Json
from runs.feedback.models import Feedback

_MOST_KEYS = 20
_KEY = RegexValidator(r"\A[\w .:-]{1,64}\Z", "Must be 1 to 64 letters, digits, spaces or _ . : -")


class FeedbackKeys(Items):
    """A run's `feedback_keys`: the names for which it gets feedback URLs."""

    def __init__(self, **options: Any) -> None:
        super().__init__(child=Text(validators=[_KEY]), **options)

    def to_internal_value(self, data: Any) -> list[str]:
        if isinstance(data, list) and len(data) > _MOST_KEYS:
            raise serializers.ValidationError(f"At most {_MOST_KEYS} keys.")
        return super().to_internal_value(data)


class Opinion(Options):
    score = serializers.FloatField(required=False)
    value = Anything(required=False)
    comment = Text(required=False, allow_blank=True)
    correction = Anything(required=False)

    def validate_score(self, score: float) -> float:
        if not math.isfinite(score):
            raise serializers.ValidationError("Must be a finite number.")
        return score

    def validate(self, given: Json) -> Json:
        if not given:
            raise serializers.ValidationError("Send a score, value, comment or correction.")
        return given


class OpinionWithMetadata(Opinion):
    metadata = Object(required=False)


class Receipt(serializers.ModelSerializer):
    """Confirms stored feedback. It omits the content, since a URL allows only writing."""

    class Meta:
        model = Feedback
        fields = ("feedback_id", "run_id", "key")
