"""A steady load under a seeded series of faults. The seed fixes the choices, not their timing."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from random import Random

from tests.chaos import checker
from tests.chaos.clients import PATIENCE_SECONDS, Client
from tests.chaos.cluster import CONFIG, FAULTS, QUICK_RECOVERY, Cluster, deployed
from tests.harness import eventually


@dataclass
class Report:
    violations: list[str]
    runs: int
    faults: Counter
    lost_leases: int
    streams: int
    resumptions: int
    streams_with_a_gap: int
    peaks_and_limits: dict[str, tuple[int, int]]


def trial(seed, runs, faults, clients, tell=lambda _: None, config=CONFIG, kinds=FAULTS):
    """Goes on until both numbers are reached."""
    random, done = Random(seed), threading.Event()
    rounds = (random.sample(kinds, len(kinds)) for _ in range(faults))
    schedule = [fault for each in rounds for fault in each][:faults]
    with deployed(QUICK_RECOVERY, config) as deployment:
        cluster = Cluster(deployment, random)
        users = [Client(cluster.urls, Random(f"{seed} {number}")) for number in range(clients)]
        with ThreadPoolExecutor(clients) as pool:
            load = [pool.submit(_converse_until, done, user) for user in users]
            try:
                for number, fault in enumerate(schedule):
                    _let_runs_in(users, load, runs * (number + 1) // (faults + 1))
                    tell(f"{number + 1}: {fault.__name__} after {_accepted(users)} runs")
                    fault(cluster)
                _let_runs_in(users, load, runs)
            finally:
                done.set()
        for each in load:
            each.result()
        return _report(cluster, users, schedule)


def _converse_until(done, user):
    with closing(user):
        while not done.is_set():
            user.converse()


def _accepted(users):
    return sum(user.accepted for user in users)


def _let_runs_in(users, load, total):
    total = max(total, _accepted(users) + len(users))

    def reached():
        for each in load:
            if each.done():
                each.result()
        return _accepted(users) >= total

    eventually(reached, 2 * PATIENCE_SECONDS)


def _report(cluster, users, schedule):
    deployment = cluster.deployment
    threads = {id_: runs for user in users for id_, runs in user.threads.items()}
    streams = [run.events for runs in threads.values() for run in runs if run.events is not None]
    died = [each for each in cluster.apis + cluster.workers if not each.running]
    ((lost,),) = deployment.sql("SELECT count(*) FROM runs_transition WHERE cause = 'lost_lease'")
    return Report(
        violations=[f"{each.name} died:\n{each.log}" for each in died]
        or checker.violations(deployment, cluster.urls()[0], threads),
        runs=_accepted(users),
        faults=Counter(fault.__name__ for fault in schedule),
        lost_leases=lost,
        streams=len(streams),
        resumptions=sum(user.resumptions for user in users),
        streams_with_a_gap=sum(any(event.name == "gap" for event in each) for each in streams),
        peaks_and_limits=checker.peaks(deployment),
    )
