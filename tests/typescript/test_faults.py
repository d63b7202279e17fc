"""A short form of the fault trial. `python -m bench.chaos --typescript` has every kind of fault."""

from tests.chaos.cluster import TYPESCRIPT_CONFIG, Cluster
from tests.chaos.trial import trial


def test_no_death_of_node_loses_doubles_or_strands_a_run():
    kinds = [Cluster.kill_node]

    report = trial(1, runs=60, faults=3, clients=4, config=TYPESCRIPT_CONFIG, kinds=kinds)

    assert report.violations == []
    assert report.lost_leases
