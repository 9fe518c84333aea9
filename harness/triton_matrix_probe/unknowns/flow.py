"""Where a guess enters the suite's running code, and which guesses have reached a statement, a launch or an error."""

from __future__ import annotations

import sys
from types import FrameType, TracebackType

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt.guess_log import CLEAN, Guess, Taint
from triton_matrix_probe.unknowns import holders, statements
from triton_matrix_probe.unknowns.following import Follower, Reach, escaping, follower_of, note_steering, watch
from triton_matrix_probe.unknowns.frames import suites_frames


def begin_attempt() -> None:
    watch.busy.clear()
    holders.forget_the_dead()
    if holders.any_alive():
        watch.start()
    else:
        watch.stop()


def introduce(guess: Guess) -> None:
    """Taints the statement that is asking."""
    frames, taint = list(suites_frames(sys._getframe())), frozenset([guess])
    if not frames:  # a doctest, say
        attempt.current().guess_log.unfollowed |= taint
        return
    if _pytest_is_asking(frames[0]):
        return
    for frame in frames:
        follower_of(frame).may_raise(frame, taint)
    follower_of(frames[0]).receive(frames[0], taint)
    watch.start()


def _pytest_is_asking(suites_frame: FrameType) -> bool:
    """It looks at the parts of an assertion that has already failed, in order to explain it."""
    frame = sys._getframe()
    while frame.f_back and frame.f_back is not suites_frame:
        frame = frame.f_back
    return frame.f_globals.get("__name__") == "_pytest.assertion.rewrite"


def withdraw(innocent: Taint) -> None:
    """The running statements have an outcome in which these played no part."""
    for frame in suites_frames(sys._getframe()):
        follower_of(frame).reach.values -= innocent


def _running_reach() -> Reach:
    frame = next(suites_frames(sys._getframe()), None) if watch.is_on else None
    return follower_of(frame).reach if frame else Reach()


def of_running_statement() -> Taint:
    return _running_reach().all


def note_launch() -> None:
    reach = _running_reach()
    note_steering(escaping(reach.all))
    for guess in reach.values:
        guess.launched = True


def reach_of(traceback: TracebackType | None, awaiting: bool) -> Reach:
    """What reached the statements that an exception came through. With `awaiting`, also those of their `with` block."""
    reach = Reach()
    while traceback:
        follower = traceback.tb_frame.f_trace
        if isinstance(follower, Follower):
            statement = statements.running(traceback.tb_frame, traceback.tb_lineno)
            own = follower.reached.get(statement, Reach())
            reach.values |= own.values | (follower.during.get(statement.context, CLEAN) if awaiting else CLEAN)
            reach.control |= own.control
        traceback = traceback.tb_next
    return reach
