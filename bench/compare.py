"""This server beside the floor, on one PostgreSQL with fsync on.

python -m bench.compare [options of floor.py, such as --rounds 3 or aegra=URL]
"""

import subprocess
import sys

from tests.harness import ROOT, Deployment, session

WORKLOADS = "latency,first_token,throughput,tokens,concurrent,reads,long_thread"


def main():
    with session.running(), Deployment(private_services=True, durable=True) as deployment:
        ours = ",".join(str(process.pid) for process in deployment.start(jobs=200))
        deployment.sql("CREATE DATABASE floor")
        command = [sys.executable, "-m", "bench.floor", deployment.postgres.uri_of("floor")]
        targets = [f"ours={deployment.url}", "--pid", f"ours={ours}", "-w", WORKLOADS]
        return subprocess.call([*command, *targets, *sys.argv[1:]], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
