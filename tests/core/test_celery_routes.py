from agentserver.celery import app
from runs import wakeups
from webhooks import tasks


def queue_of(task):
    return app.amqp.router.route({}, task.name)["queue"].name


def test_hints_go_to_the_queues_that_every_release_reads():
    assert queue_of(wakeups.work_is_waiting) == wakeups.QUEUE == "runs"
    assert queue_of(tasks.deliver) == "chores"
