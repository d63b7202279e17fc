import html
import json
import re
from pathlib import Path
from urllib.parse import quote, urlencode

from tests.console.support import words

APP = Path(__file__).parent / "app"


def client_of(deployment, identity):
    return deployment.client(headers={"x-user": quote(identity, safe="")})


def owned_thread(client, owner, **options):
    return client.threads.create(metadata={"owner": owner}, **options)["thread_id"]


def erase(staff, identity, **form):
    """Look the user up and confirm, as a browser would. Gives the text of the page that follows."""
    page = staff.get("privacy/erase/", identity=identity).text
    hidden = {
        name: html.unescape(value)
        for name, value in re.findall(r'name="(opened|confirmation)" value="(.+?)"', page)
    }
    return words(
        staff.post(f"privacy/erase/?{urlencode({'identity': identity})}", **hidden, **form)
    )


def export(staff, identity):
    return records(staff.post(f"privacy/export/?{urlencode({'identity': identity})}").text)


def records(text):
    return [json.loads(line) for line in text.removesuffix("\n").split("\n")]


def of_type(exported, kind):
    return [record for record in exported if record["type"] == kind]
