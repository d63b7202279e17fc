"""Sharing a worker's slots among its processes, so that together they never run more."""

from collections.abc import Collection

from agentserver.serving.supervision.handle import Handle


def free(total: int, processes: Collection[Handle]) -> int:
    return total - sum(process.busy for process in processes)


def share_out(total: int, processes: Collection[Handle]) -> None:
    """Give the shared processes equal parts of what the others leave.

    A slot that is taken from one process goes to another only once the first has let go of it.
    """
    takers = [process for process in processes if process.takes_runs]
    others = [process for process in processes if not process.takes_runs]
    for process in others:
        process.grant(0)
    each, extra = divmod(max(0, free(total, others)), len(takers) or 1)
    for index, process in enumerate(takers):
        within_reach = process.busy + free(total, processes)
        process.grant(min(each + (index < extra), max(process.slots, within_reach)))
