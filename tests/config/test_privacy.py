"""A rule that would take other users' items is refused."""

import pytest

from agentserver.console.privacy.config import PrivacySection
from agentserver.project.env import ConfigError


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"store_namespaces": [["memories", "*"]]}, "one label must hold {user}"),
        ({"store_namespaces": [["memories.{user}"]]}, "hold a period"),
        ({"store_namespaces": ["{user}"]}, "privacy.store_namespaces"),
        ({"owner_key": "customer"}, "privacy.owner_key"),
    ],
)
def test_a_bad_rule_is_refused_by_name(use_project, given, reason):
    project = use_project({"graphs": {"g": "./g.py:graph"}, "privacy": given})
    with pytest.raises(ConfigError, match=reason):
        project.section("privacy", PrivacySection)
