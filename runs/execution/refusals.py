"""Errors with which a run fails and leaves its thread able to go on."""


class Refusal(Exception):
    """The run cannot do what it was asked. The thread keeps its status."""


class UnknownInterruptError(Refusal):
    """An answer has no question to go to."""


class MissingNodeError(Refusal):
    """The thread would go on with a node that the graph no longer has."""

    def __init__(self, nodes: list[str]) -> None:
        super().__init__(
            f"The thread waits at node {', '.join(map(repr, nodes))}, which the graph no longer "
            "runs. It can go on once that node is back, or start again with new input."
        )
