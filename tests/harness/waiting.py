import time

TIMEOUT = 60


def wait_until(condition, what="the condition", *, timeout=TIMEOUT, interval=0.05):
    """Returns the first truthy value of `condition()`."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}")
        time.sleep(interval)
    return value
