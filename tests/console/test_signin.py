"""In this process, on a transaction that is rolled back."""

from uuid import uuid4

import pytest
from django.conf import settings
from django.contrib.auth.models import User
from django.core.cache import cache
from django.db import transaction
from django.test import Client, override_settings

from agentserver.console import signin
from tests.console.support import PASSWORD

SIGNED_IN, WRONG, REFUSED = 302, 200, 429


@pytest.fixture(autouse=True)
def undone():
    quick = override_settings(PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"])
    with quick, transaction.atomic():
        yield
        transaction.set_rollback(True)


@pytest.fixture
def name():
    return new_staff()


def new_staff():
    return User.objects.create_superuser(uuid4().hex, password=PASSWORD).username


def sign_in(name, password=PASSWORD, address="192.0.2.1"):
    form = {"username": name, "password": password, "next": "/admin/"}
    return Client(REMOTE_ADDR=address).post("/admin/login/", form)


def guesses(count, name, **options):
    return [sign_in(name, "a guess", **options).status_code for _ in range(count)]


def test_ten_failures_close_one_name_to_one_address_for_a_while(name):
    assert guesses(11, name) == [WRONG] * 10 + [REFUSED]
    refused = sign_in(f" {name} ")
    assert (refused.status_code, refused["Retry-After"]) == (REFUSED, "300")
    assert "Too many failed attempts" in refused.text and "sessionid" not in refused.cookies
    assert all(0 < cache.ttl(key) <= 300 for key in cache.keys("sign-in:*"))
    assert sign_in(new_staff()).status_code == SIGNED_IN
    assert sign_in(name, address="192.0.2.2").status_code == SIGNED_IN


def test_a_name_that_nobody_has_is_treated_alike():
    assert guesses(11, uuid4().hex) == [WRONG] * 10 + [REFUSED]


def test_many_addresses_share_a_limit_that_one_cannot_use_up(name, monkeypatch):
    monkeypatch.setattr(signin, "MOST_FROM_ANYWHERE", 12)
    guesses(13, name)
    assert guesses(3, name, address="192.0.2.2") == [WRONG, WRONG, REFUSED]


def test_signing_in_starts_the_count_again(name):
    guesses(9, name)
    assert sign_in(name).status_code == SIGNED_IN
    assert guesses(10, name) == [WRONG] * 10


def test_staff_can_sign_in_while_redis_is_down(name, tmp_path):
    down = {**settings.CACHES["default"], "LOCATION": f"unix://{tmp_path}/none"}
    with override_settings(CACHES={"default": down}):
        assert guesses(11, name) == [WRONG] * 11
        browser = sign_in(name).client
        assert browser.get("/admin/").status_code == 200
