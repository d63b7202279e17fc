import re

import pytest

from agentserver.console import differences

PROSE = " ".join(f"word{number}" for number in range(6000))


def marks(old, new):
    found = differences.between("v", old, new)
    return [(each.path, re.findall(r"<(del|ins|em)>(.*?)</", each.html, re.S)) for each in found]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"a": [1, "x y"]}, {"a": [1, "x <z"]}, [("v.a[1]", [("del", "y"), ("ins", "&lt;z")])]),
        ({"a": 1}, {"a": True}, [("v.a", [("del", "1"), ("ins", "true")])]),
        ({"a": None}, {"b": 0}, [("v.a", [("del", "null")]), ("v.b", [("ins", "0")])]),
        ({}, {"password": "hunter2"}, [("v.password", [("ins", "&quot;(hidden)&quot;")])]),
        ("pg://a:1@db", "pg://a:2@db", [("v", [("em", "A hidden value has changed.")])]),
        (f"{PROSE} yes", f"{PROSE} no", [("v", [("del", "yes"), ("ins", "no")])]),
    ],
    ids=range(6),
)
def test_only_what_changed_is_marked(old, new, expected):
    assert marks(old, new) == expected


def test_far_apart_changes_in_a_long_text_are_all_there():
    [(_, found)] = marks(f"one\n{PROSE}\ntwo", f"uno\n{PROSE}\ndos")
    assert [text.strip() for _, text in found] == ["one", "uno", "two", "dos"]
