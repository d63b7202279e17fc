"""The tables of API keys and of secrets that all processes share."""

import hashlib
import secrets

from django.db import models
from django.utils import timezone


class Secret(models.Model):
    """A random value made once for the deployment, so that all its processes agree on it."""

    name = models.TextField(primary_key=True)
    value = models.TextField(editable=False)

    def __str__(self) -> str:
        return self.name

    @classmethod
    def named(cls, name: str) -> str:
        """Get the secret of this name, making it on first use."""
        secret, _ = cls.objects.get_or_create(
            name=name, defaults={"value": secrets.token_urlsafe(48)}
        )
        return secret.value


class ApiKey(models.Model):
    """A credential for an app with no auth of its own. Only its hash is kept."""

    name = models.SlugField(max_length=100, unique=True, help_text="Letters, digits, - and _.")
    hint = models.TextField("begins with", editable=False)
    digest = models.TextField(unique=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    revoked_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        verbose_name = "API key"
        ordering = ("created_at",)

    def __str__(self) -> str:
        return self.name

    def issue(self) -> str:
        """Save a new key and give its text, which cannot be had again."""
        text = f"ask_{secrets.token_urlsafe(32)}"
        self.hint, self.digest = text[:10], self.digest_of(text.encode())
        self.save()
        return text

    def revoke(self) -> None:
        self.revoked_at = self.revoked_at or timezone.now()
        self.save(update_fields=["revoked_at"])

    @staticmethod
    def digest_of(text: bytes) -> str:
        # A key is 256 random bits, so a slow hash would add nothing.
        return hashlib.sha256(text).hexdigest()
