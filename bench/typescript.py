"""The conformance graphs in Python beside their TypeScript twins, with fsync on.

python -m bench.typescript [options of load.py, such as --rounds 3 or js_dev=URL]
"""

import subprocess
import sys
from contextlib import ExitStack

from tests.harness import CONFORMANCE_CONFIG, ROOT, Deployment, npm, session

CONFIGS = {
    "python": CONFORMANCE_CONFIG,
    "typescript": ROOT / "tests/typescript/twin/app/langgraph.json",
}
WORKLOADS = "latency,first_token,throughput,tokens,long_thread"


def main():
    npm.installed_packages(ROOT)
    with session.running(), ExitStack() as stack:
        targets, options = [], ["-w", WORKLOADS]
        for name, config in CONFIGS.items():
            served = stack.enter_context(Deployment(config, private_services=True, durable=True))
            pids = ",".join(str(process.pid) for process in served.start(jobs=40))
            targets.append(f"{name}={served.url}")
            options += ["--pid", f"{name}={pids}"]
        command = [sys.executable, "-m", "bench.load", *options, *targets, *sys.argv[1:]]
        return subprocess.call(command, cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
