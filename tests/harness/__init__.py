"""Real deployments for tests: PostgreSQL, Valkey and the server's own processes.

with Deployment(CONFORMANCE_CONFIG, env={"NAME": "value"}) as deployment:
    api, worker, scheduler = deployment.start()
    deployment.client().threads.create()
"""

from tests.harness.deployment import Deployment
from tests.harness.process import Process, free_port
from tests.harness.session import CONFORMANCE_CONFIG, ROOT, clean_environ, scratch_dir
from tests.harness.waiting import eventually

__all__ = [
    "CONFORMANCE_CONFIG",
    "ROOT",
    "Deployment",
    "Process",
    "clean_environ",
    "eventually",
    "free_port",
    "scratch_dir",
]
