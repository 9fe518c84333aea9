"""Follows guesses through the suite's code as it runs, a statement at a time.

Python strips an unknown number of its class in `int()`, `range()` or an index, so a number cannot carry its own taint.
Instead, a statement that asks for a guess or reads something tainted taints what it assigns, changes, passes and
returns, and the statements that it decides on. Python's trace function watches, and is set only while a taint lives.
"""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType, ModuleType
from typing import Any

import torch

from triton_matrix_probe import attempt
from triton_matrix_probe.attempt.guess_log import CLEAN, Guess, Taint
from triton_matrix_probe.unknowns import checks, comparisons, disk, holders, statements
from triton_matrix_probe.unknowns.frames import is_the_suites, suites_frames
from triton_matrix_probe.unknowns.statements import Statement, value_of

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_MOST_NUMBERS = 6
# Of an unknown array, these are known.
_LAYOUT = ("shape", "dtype", "ndim", "size")


@dataclass
class Reach:
    """The guesses that reached a statement."""

    values: Taint = CLEAN  # in what it computes with
    control: Taint = CLEAN  # in the decision to run it
    received: Taint = CLEAN  # those of `values` that it asked for or was returned
    numbers: Taint = CLEAN  # those, and those that it read as a plain number

    @property
    def all(self) -> Taint:
        return self.values | self.control


def _unseen_by_dynamo(trace: Callable[..., Any]) -> Callable[..., Any]:
    """Inside a compiled function Dynamo is offered each new frame, and would take what this calls for the suite's."""
    set_callback = torch._C._dynamo.eval_frame.set_eval_frame

    @functools.wraps(trace)
    def function(*arguments: Any) -> Any:
        callback = set_callback(None)
        try:
            return trace(*arguments)
        finally:
            set_callback(callback)

    return function


class Follower:
    """The trace function of one of the suite's frames."""

    def __init__(self, frame: FrameType, control: Taint = CLEAN) -> None:
        self.variables: dict[str, Taint] = {}
        self.governed: dict[range, Taint] = {range(sys.maxsize): control} if control else {}
        self.reached: dict[Statement, Reach] = {}  # when each last ran
        self.during: dict[Statement, Taint] = {}  # all that was asked or read in a `with`, in calls too
        self.passed_in = CLEAN  # with its arguments
        self.is_raising = False
        self.statement: Statement | None = None
        self.reach = Reach()
        self.before: list[tuple[Any, Any]] = []  # what the statement can get at, each with its state
        self.files: list[tuple[Any, disk.Stamps]] = []  # the paths that it reads, each with what was there
        self.hides_a_length = False  # it compares a guessed length that could not be read
        self.instructions: set[int] = set()  # those that ran, of a statement that has inner conditions
        frame.f_trace = self

    @_unseen_by_dynamo
    def __call__(self, frame: FrameType, event: str, argument: Any) -> Follower:
        if event == "line" and (statement := statements.running(frame)) is not self.statement:
            self.finish(frame, statement)
            self.start(frame, statement)
        elif event == "opcode":
            self.instructions.add(frame.f_lasti)
        elif event == "exception" and self.statement:
            self.note_exception(frame, self.statement)
        elif event == "return":
            self.leave(frame, argument)
        self.is_raising = event == "exception"
        return self

    def note_exception(self, frame: FrameType, statement: Statement) -> None:
        # pytest keeps the parts of a failed assertion in variables that no source could name.
        parts = [value for name, value in frame.f_locals.items() if not name.isidentifier()]
        _note_numbers(self.reach.values, list(filter(statements.is_number, parts)))
        if taint := self.during.get(statement.context):
            for lines in statement.cut_short:
                self.branch(frame, lines, taint)

    def start(self, frame: FrameType, statement: Statement) -> None:
        self.statement = statement
        self.reach = self.reached[statement] = Reach()
        self.instructions, frame.f_trace_opcodes = set(), False
        self.hides_a_length = False
        control = CLEAN.union(*(taint for lines, taint in self.governed.items() if statement.lines.start in lines))
        for guess in control:
            guess.entered = True
        read = {path: taint for path in statement.reads if (taint := self.taint_of(frame, path))}
        values = CLEAN.union(*read.values())
        numbers = [read[path] for path in read if len(path) == 1 and type(value_of(frame, path)) in (int, float, bool)]
        self.reach.numbers = values if statement.is_for else CLEAN.union(*numbers)
        self.add(frame, values, control)
        if not (watch.busy or holders.any_alive() or _is_any_statement_tainted(frame)):
            watch.stop()

    def taint_of(self, frame: FrameType, path: statements.Path) -> Taint:
        taint = self.variables.get(path[0], CLEAN)
        if holders.any_alive():
            value = value_of(frame, path[:1])
            taint |= holders.of_variable(path[0], value) | holders.of_path(value, path[1:])
        if taint and path[1:] and path[1] in _LAYOUT:
            array = type(value_of(frame, path[:1]))
            return frozenset(guess for guess in taint if guess.kind is not array)
        return taint

    def receive(self, frame: FrameType, taint: Taint) -> None:
        self.reach.received |= taint
        self.reach.numbers |= taint
        self.add(frame, taint)

    def add(self, frame: FrameType, values: Taint, control: Taint = CLEAN) -> None:
        if not self.statement or not (values or control):
            return
        if not self.reach.all:
            names = {path[0] for path in self.statement.reads}
            found = [part for name in names for part in holders.parts(value_of(frame, (name,)))]
            self.before = [(part, holders.state_of(part)) for part in found]
            read = [value_of(frame, (name,)) for name in names]
            self.files = [(each, disk.stamps_at(each)) for each in read if disk.is_path(each)]
        self.reach.values |= values
        self.reach.control |= control
        self.may_raise(frame, values)
        if values and self.statement.inner_conditions:
            frame.f_trace_opcodes = True
        if threading.current_thread() is not threading.main_thread():  # it may come back by any queue or future
            attempt.current().guess_log.unfollowed |= values
        if varying := frozenset(guess for guess in values if guess.varies):
            self.note_comparisons(frame, self.statement, varying)
        if numbers := [guess for guess in values if guess.kind in (int, float, tuple)]:
            self.note_gaps(frame, self.statement, numbers)

    def may_raise(self, frame: FrameType, taint: Taint) -> None:
        if self.statement and taint:
            context = self.statement.context
            self.during[context] = self.during.get(context, CLEAN) | taint
            for lines in self.statement.caught_by:
                self.branch(frame, lines, taint)

    def note_comparisons(self, frame: FrameType, statement: Statement, taint: Taint) -> None:
        bounds = comparisons.bounds(statement, frame)
        variables = [value_of(frame, path) for path in sorted(statement.reads) if len(path) == 1]
        _note_numbers(taint, [*bounds, *statement.constants, *filter(statements.is_number, variables)])
        if not checks.is_check(statement, frame):
            if statement.governs:
                bounds.append(0)  # for a number that is itself the condition
                note_steering(taint)
            for guess in taint:
                guess.counts |= statement.counts
                guess.bounds = _newest([each for each in bounds if each != guess.answer], guess.bounds)

    def note_gaps(self, frame: FrameType, statement: Statement, numbers: list[Guess]) -> None:
        for question in comparisons.questions(statement):
            if not self.is_guessed(frame, question.syntax) or checks.is_check(statement, frame):
                continue
            try:
                gaps = question.gaps(frame, has_asked=bool(self.reach.received.intersection(numbers)))
            except comparisons.UnreadableError:
                self.hides_a_length |= question.is_about_a_length
                continue
            for guess in numbers:
                for comparison, gap in gaps.items():
                    guess.gaps.setdefault(comparison, set()).add(gap)

    def finish(self, frame: FrameType, following: Statement | None = None) -> None:
        statement, taint = self.statement, self.reach.all
        if not statement:
            return
        for name in statement.replaces:
            self.variables.pop(name, None)
        for name, original in statement.renames.items():
            if imported := holders.of_variable(original, value_of(frame, (name,))):
                self.taint_variable(frame, name, imported)
        if not taint:
            return
        self.taint_effects(frame, statement, taint)
        if statement.decorators and not statement.function.parent:
            read = (self.taint_of(frame, path) for path in statement.decorators_read)
            holders.taint_object(statement, self.reach.received.union(*read))
        for part, state in self.before:
            if holders.state_of(part) != state:
                holders.taint_object(part, escaping(taint))
            if path := disk.path_written_by(part):
                holders.taint_outside(path, escaping(taint))
        for named, stamps in self.files:  # Code in C opens a file unheard, both to write it and to read it.
            for path, _ in disk.stamps_at(named).items() - stamps.items():
                holders.taint_outside(path, escaping(taint))
                holders.taint_object(named, taint)
        self.before, self.files = [], []
        is_check = checks.is_check(statement, frame)
        if not is_check and any(self.is_guessed(frame, each) for each in statement.inner_conditions):
            self.note_side(statement, frozenset(self.instructions))
        if statement.governs and self.reach.values:
            self.branch(frame, statement.governs, self.reach.values, has_effects=not is_check)
            if not is_check:
                self.note_side(statement, statement.enters(following))

    def is_guessed(self, frame: FrameType, condition: Statement) -> bool:
        may_have_asked = condition.calls and bool(self.reach.received)
        return may_have_asked or any(self.taint_of(frame, path) for path in condition.reads)

    def note_side(self, statement: Statement, way: bool | frozenset[int] | None) -> None:
        """A truth test that was heard can be answered either way. Any other has to be met with the right number."""
        numbers = self.reach.numbers - (CLEAN if statement.counts else self.passed_in)
        if self.hides_a_length:
            numbers |= {guess for guess in self.reach.values if guess.kind is not bool}
        if way is not None and not any(guess.kind is bool for guess in numbers):
            for guess in numbers:
                if guess.kind in (int, float, tuple):
                    guess.sides.add((statement, way))

    def branch(self, frame: FrameType, lines: range, taint: Taint, has_effects: bool = True) -> None:
        """The guesses decide whether these lines run, so what they would change is tainted even if they do not."""
        if taint <= self.governed.get(lines, CLEAN):
            return
        self.governed[lines] = self.governed.get(lines, CLEAN) | taint
        watch.busy.add(self)
        for each in self.statement.function.within() if self.statement and has_effects else ():
            if each.lines.start in lines:
                self.taint_effects(frame, each, taint)

    def taint_effects(self, frame: FrameType, statement: Statement, taint: Taint) -> None:
        for name in statement.writes:
            self.taint_variable(frame, name, taint)
        receivers = [(value_of(frame, path), path[0] in frame.f_locals) for path in statement.receivers]
        # A queue or a file keeps what it is given out of our sight. One in a global is most often a log.
        changed = [
            each
            for each, is_local in receivers
            if issubclass(type(each), holders.CONTAINERS) or (is_local and holders.is_opaque(each))
        ]
        for each in changed:
            holders.taint_object(each, escaping(taint))
        for path, attribute in statement.stores_into:
            owner = value_of(frame, path)
            if type(owner) is ModuleType and attribute:
                holders.taint_global(vars(owner), attribute, escaping(taint))
            else:
                holders.taint_object(owner, escaping(taint))

    def taint_variable(self, frame: FrameType, name: str, taint: Taint) -> None:
        self.variables[name] = self.variables.get(name, CLEAN) | taint
        watch.busy.add(self)
        code, namespace, value = frame.f_code, frame.f_globals, value_of(frame, (name,))
        if name in code.co_freevars:
            # A closure cannot be had from its frame, so there is no telling when it dies.
            holders.taint_variable(name, value, escaping(taint), lambda: True)
        elif name in code.co_cellvars:
            holders.taint_variable(name, value, taint)
        elif name in code.co_names and name in namespace and name not in code.co_varnames:
            holders.taint_global(namespace, name, escaping(taint))

    def leave(self, frame: FrameType, result: Any) -> None:
        self.finish(frame)
        if not frame.f_code.co_flags & _RESUMABLE:
            watch.busy.discard(self)
        if self.is_raising and frame.f_back and frame.f_back.f_globals.get("__name__") == "_pytest.python":
            watch.stop()  # the test has failed, and pytest's report of that is slow to trace
        is_expression = frame.f_code.co_name.startswith("<")  # a lambda or a comprehension
        if self.statement and self.reach.all and (is_expression or self.statement.function.gives_values):
            _give_to_fixture(frame, result, self.reach.all)
            if caller := next(suites_frames(frame.f_back), None):
                follower_of(caller).receive(caller, self.reach.all)


class _Watch(threading.local):
    """Sets and unsets a thread's trace function, and gives back the one that a debugger or a coverage tool had set."""

    def __init__(self) -> None:
        self.busy: set[Follower] = set()  # those with taints of their own
        self._displaced: Any = None

    @property
    def is_on(self) -> bool:
        return sys.gettrace() is _on_call

    def start(self) -> None:
        if not self.is_on:
            self._displaced = sys.gettrace()
            sys.settrace(_on_call)
            threading.settrace(_on_call)  # a thread that finds no taint stops at its first statement

    def stop(self) -> None:
        if self.is_on:
            sys.settrace(self._displaced)


watch = _Watch()


@_unseen_by_dynamo
def _on_call(frame: FrameType, event: str, argument: Any) -> Follower | None:
    if not is_the_suites(frame):
        return None
    if isinstance(frame.f_trace, Follower):  # a generator goes on
        return frame.f_trace
    caller = _caller_of(frame)
    reach = follower_of(caller).reach if caller else Reach()
    follower = Follower(frame, reach.control)
    if caller and reach.values:
        calling, follower.passed_in = follower_of(caller), reach.values
        paths = [path[:1] for path in statements.running(caller).reads]
        clean = [value_of(caller, path) for path in paths if not calling.taint_of(caller, path)]
        for name, value in frame.f_locals.items():
            # Equal numbers may be one object, so only other arguments can be told to be the caller's clean ones.
            if isinstance(value, (int, float)) or not any(value is each for each in clean):
                follower.variables[name] = reach.values
    _inherit_from_decorators(frame, follower)
    return follower


def _caller_of(frame: FrameType) -> FrameType | None:
    """A module, and the finders that look for it, owe nothing to the statement that is the first to need it."""
    caller, between = next(suites_frames(frame.f_back), None), frame.f_back
    while between and caller and between is not caller:
        if between.f_code.co_filename.startswith("<frozen importlib"):
            return None
        between = between.f_back
    return caller


def _inherit_from_decorators(frame: FrameType, follower: Follower) -> None:
    """A guess that was made during the import may have given a test its parameters, or kept it from a skip."""
    definition: Statement | None = statements.running(frame)
    while definition:
        if definition.decorators and (taint := holders.of_object(definition)):
            attempt.current().guess_log.unfollowed |= taint
            numbers = frozenset(guess for guess in taint if guess.kind is not bool)
            for name in frame.f_locals:
                follower.variables[name] = follower.variables.get(name, CLEAN) | numbers
        definition = definition.parent


def _is_any_statement_tainted(frame: FrameType) -> bool:
    return any(isinstance(each.f_trace, Follower) and each.f_trace.reach.all for each in suites_frames(frame))


def follower_of(frame: FrameType) -> Follower:
    follower = frame.f_trace if isinstance(frame.f_trace, Follower) else Follower(frame)
    statement = statements.running(frame)
    if follower.statement is not statement:  # it got here while nothing was watched
        follower.statement = statement
        follower.reach = follower.reached[statement] = Reach()
    return follower


def _give_to_fixture(frame: FrameType, value: Any, taint: Taint) -> None:
    """pytest hands a fixture's value to later tests, out of our sight."""
    outer = frame.f_back
    while outer and not is_the_suites(outer) and outer.f_code.co_name != "pytest_fixture_setup":
        outer = outer.f_back
    if not outer or is_the_suites(outer):
        return
    fixture, request = outer.f_locals["fixturedef"], outer.f_locals["request"]
    holders.taint_variable(fixture.argname, value, taint, lambda: fixture.cached_result is not None)
    if request.scope != "function" and any(guess.varies for guess in taint):
        # It is not shared, so that each attempt at each test can make its own guess.
        request._pyfuncitem.addfinalizer(lambda: fixture.finish(request))


def _newest(numbers: list[float], earlier: list[float]) -> list[float]:
    return list(dict.fromkeys([*numbers, *earlier]))[:_MOST_NUMBERS]


def _note_numbers(taint: Taint, numbers: list[float]) -> None:
    for guess in (each for each in taint if each.varies):
        guess.numbers = _newest([each for each in numbers if each != guess.answer], guess.numbers)


def escaping(taint: Taint) -> Taint:
    for guess in taint:
        guess.escaped = True
    return taint


def note_steering(taint: Taint) -> None:
    log = attempt.current().guess_log
    for guess in taint:
        if guess.varies and log.guesses.get(guess.site) is not guess:
            log.inherited = log.inherited or guess
