import secrets

from django.db import models


class Secret(models.Model):
    """A random value made once for the deployment, so that all its processes agree on it."""

    name = models.TextField(primary_key=True)
    value = models.TextField(editable=False)

    def __str__(self) -> str:
        return self.name

    @classmethod
    def named(cls, name: str) -> str:
        secret, _ = cls.objects.get_or_create(
            name=name, defaults={"value": secrets.token_urlsafe(48)}
        )
        return secret.value
