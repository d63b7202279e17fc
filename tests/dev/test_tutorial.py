"""Follows docs/tutorial.md: saves its files, runs its commands and compares what they print."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

from tests.console.support import at_rest, words
from tests.harness import ROOT, Deployment, Process, clean_environ, free_port, scratch_dir
from tests.harness.dev import READY

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
SECTIONS = dict(re.findall(r"(?ms)^## (.+?)\n(.*?)(?=^## |\Z)", TUTORIAL))
BLOCK = re.compile(r"(?ms)(?:`([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```")
PORT = "8123"
SERVERS = {"dev": READY} | {name: f"{name} is ready" for name in ("api", "worker", "scheduler")}


class Reader:
    """Does what the tutorial says, in a new directory and on a free port."""

    def __init__(self, stack):
        self.stack, self.directory, self.port = stack, scratch_dir(), str(free_port())
        self.url = f"http://127.0.0.1:{self.port}"
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.env = clean_environ() | {"PATH": path, "DJANGO_SUPERUSER_PASSWORD": "for this test"}
        self.env.pop("LANGGRAPH_API_KEY", None)
        self.services, self.servers = {}, {}

    def blocks(self, title):
        return BLOCK.findall(SECTIONS[title].replace(PORT, self.port))

    def save_files(self):
        """All at once, so that `dev` does not spend the test's time on reloading."""
        for title in SECTIONS:
            for name, language, text in self.blocks(title):
                if language not in ("sh", "console"):
                    assert name, f"A block under {title!r} has no file name."
                    (self.directory / name).write_text(text)

    def follow(self, title):
        for _, language, text in self.blocks(title):
            if language == "sh":
                for command in text.splitlines():
                    self.type(command)
                for name, server in self.servers.items():
                    server.wait_for_log(SERVERS[name])
            elif language == "console":
                for example in re.split(r"(?m)^\$ ", text)[1:]:
                    command, _, printed = example.partition("\n")
                    assert self.run(command) == printed

    def type(self, command):
        match shlex.split(command):
            case ["export", assignment, *_]:
                name = assignment.partition("=")[0]
                self.env[name] = self.services.get(name) or self.run(
                    f'{command}; printf %s "${name}"'
                )
            case ["agentserver", name, *flags] as argv if name in SERVERS:
                assert name in ("worker", "scheduler") or self.port in flags
                server = Process(name, argv, cwd=self.directory, env=self.env)
                self.servers[name] = self.stack.enter_context(server)
            case ["agentserver", "createsuperuser"]:  # It would ask for these on a terminal.
                self.run(f"{command} --noinput --username me --email me@example.com")
            case _:
                self.run(command)

    def run(self, command):
        options = {"cwd": self.directory, "env": self.env, "timeout": 180}
        done = subprocess.run(command, shell=True, capture_output=True, text=True, **options)
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        return done.stdout


@pytest.fixture
def reader():
    with ExitStack() as stack:
        reader = Reader(stack)
        reader.save_files()
        yield reader


def submit(browser, page, **fields):
    """Send a page's form, with its hidden fields."""
    hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text))
    return browser.post(page.url, data=hidden | fields).raise_for_status()


def test_every_section_with_commands_is_followed():
    assert [title for title, text in SECTIONS.items() if re.search("```(sh|console)", text)] == [
        "Install the server",  # test_installed.py covers this one.
        "Start the server",
        "Stream a reply",
        "Approve the draft",
        "Answer in the admin",
        "Deploy it",
    ]


def test_from_a_graph_to_an_answer_in_the_admin(reader):
    for title in ("Start the server", "Stream a reply", "Approve the draft", "Answer in the admin"):
        reader.follow(title)
    password = re.search(r"shown only once\): (\S+)", reader.servers["dev"].log)[1]

    with (
        httpx.Client(base_url=f"{reader.url}/admin/", follow_redirects=True, timeout=60) as browser,
        get_sync_client(url=reader.url, api_key=None, timeout=60) as client,
    ):
        (waiting,) = client.threads.search(status="interrupted")
        home = submit(browser, browser.get(""), username="admin", password=password)
        for label in ("Approval inbox", "Audit trail", "Staff actions"):
            assert label in home.text
        inbox = browser.get("inbox/")
        assert "everything is free" in words(inbox)
        form = browser.get(reader.url + re.search(r'href="([^"]+)">Review<', inbox.text)[1])
        assert "Send and resume" in words(form)
        submit(browser, form, **{re.search(r'<textarea name="([^"]+)"', form.text)[1]: '"no"'})
        assert at_rest(client, waiting["thread_id"])["values"]["published"] is False


def test_deploying_it(reader):
    services = reader.stack.enter_context(Deployment())
    reader.services = {"DATABASE_URI": services.database_uri, "REDIS_URI": services.redis_uri}
    reader.follow("Deploy it")
    assert httpx.post(f"{reader.url}/threads/search", json={}).status_code == 401
