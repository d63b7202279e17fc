import time


def eventually(check, timeout=60):
    """Polls `check` and returns its first true result."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return result
