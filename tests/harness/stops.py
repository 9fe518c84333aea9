"""Stops a run at a known place in its suite, so that no test has to guess when to interrupt it."""

import os
import select
import time

# For a suite. It only ever writes outside its project, since a look there would keep its results from a resumed run.
STEP = """
import os, time

def step(name):
    with open(f"{os.environ['STEPS']}/{name}", "a") as mark:
        is_a_stop = not mark.seekable()
        mark.write(".")
    while is_a_stop:
        time.sleep(1000)
"""


def stop_at(step, start):
    """Returns the process that `start` gives, once its suite has come to a halt at the step with this path."""
    step.unlink(missing_ok=True)
    os.mkfifo(step)
    with open(os.open(step, os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        process = start()
        wait_until(lambda: select.select([pipe], [], [], 0)[0], process)
    step.unlink()
    return process


def times_taken(steps):
    """For each step in the folder, not counting a stop."""
    return {step.name: len(step.read_text()) for step in steps.iterdir()}


def wait_until(condition, process=None):
    """The limit only ends a test that hangs. It fails sooner if `process`, which is to bring it about, ends."""
    deadline = time.monotonic() + 600
    while not condition():
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.05)
