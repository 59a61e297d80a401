"""Captures `subprocess.Popen`, and so `run`, `call`, `check_output` and `os.popen`.

The start is a step, and so is each thing that the agent then learns from the child or does to it.
In replay the Popen has no process, and its pipes are real files on the null device.
"""

import functools
import inspect
import io
import os
import subprocess
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from runreel.errors import RunreelError
from runreel.producers.capture.surroundings import commands, entry_points, steps, temporary
from runreel.producers.capture.surroundings.entry_points import DECLINED, unwatched
from runreel.producers.capture.surroundings.ledger import ledger_of
from runreel.producers.patching.stand_ins import Function
from runreel.producers.sdk.scope import Scope, capturing

_CHILD = "_runreel_child"
_PIPES = ("stdin", "stdout", "stderr")


class _Child:
    """A captured child, as the run that started it knows it."""

    def __init__(self, scope: Scope, recorded_id: int, files: list[str]) -> None:
        self.id, self.files, self.is_real = recorded_id, files, scope.player is None
        self.has_ended = False
        """Whether a step has told the run its return code."""
        self._ledger = weakref.ref(ledger_of(scope))

    def scope(self) -> Scope | None:
        """The scope in which a use of it is a step. None leaves it to the real process.

        Raises RunreelError if there is no such process either.
        """
        scope = capturing("processes")
        if scope and (ledger_of(scope) is self._ledger() if self.is_real else scope.player):
            return scope
        if not self.is_real:
            raise RunreelError("this child process was only replayed, and its run is over")
        return None

    def step(self, scope: Scope, name: str, request: dict[str, Any], real: Function) -> Any:
        """Record or answer one use of it."""
        given = {key: value for key, value in request.items() if value is not None}
        return steps.change(scope, "processes", f"Popen.{name}", {"process": self.id} | given, real)


def patch(module: ModuleType) -> None:
    """Capture Popen's start and its methods. gevent's own Popen is left to the watch."""
    popen = module.Popen
    if popen.__module__ != "subprocess":
        return
    start = functools.partial(_start, list(inspect.signature(popen.__init__).parameters)[1:])
    popen.__init__ = entry_points.wrapped(popen.__init__, "processes", start)
    for name, use in _USES.items():
        setattr(popen, name, _method(getattr(popen, name), use))


def _start(
    names: list[str], scope: Scope, real: Function, process: Any, /, *args: Any, **kwargs: Any
) -> Any:
    options = dict(zip(names, args, strict=False)) | kwargs
    command = commands.described(scope, options.get("args"), options)
    if command is None:
        return DECLINED
    is_text = any(map(options.get, ("encoding", "errors", "text", "universal_newlines")))

    def start() -> dict[str, Any]:
        real(process, *args, **kwargs)
        return {"process": process.pid, "encoding": process.encoding}

    request = command.request | ({"text": True} if is_text else {})
    started = steps.change(scope, "processes", "subprocess.Popen", request, start)
    child = vars(process)[_CHILD] = _Child(scope, started["process"], command.files)
    if scope.player:
        _furnish(process, options, is_text, started["encoding"])
    process.pid = commands.adopted(scope, child.id)
    for name in _PIPES:
        if pipe := getattr(process, name):
            setattr(pipe, commands.PIPE_OF, child.id)
            buffered = getattr(pipe, "buffer", pipe)
            _tap(getattr(buffered, "raw", buffered), child, name)
    return None


def _furnish(process: Any, options: dict[str, Any], is_text: bool, encoding: str | None) -> None:
    """Give a Popen with no process the attributes and the kinds of pipes that it would have."""
    process.args, process.returncode, process.text_mode = options["args"], None, is_text
    process.encoding, process.errors = encoding, options.get("errors")
    process.pipesize, process._sigint_wait_secs = options.get("pipesize", -1), 0
    size = options.get("bufsize")
    by_line = size == 1
    for name in _PIPES:
        pipe: Any = None
        if options.get(name) == subprocess.PIPE:
            with unwatched():
                descriptor = os.open(os.devnull, os.O_RDWR)
                mode = "wb" if name == "stdin" else "rb"
                pipe = open(descriptor, mode, -1 if size is None or by_line else size)  # noqa: PTH123, SIM115
            if is_text:
                writing = {"write_through": True, "line_buffering": by_line}
                more: dict[str, Any] = writing if name == "stdin" else {}
                pipe = io.TextIOWrapper(pipe, encoding, process.errors, **more)
        setattr(process, name, pipe)


def _tap(file: io.FileIO, child: _Child, name: str) -> None:
    """Make steps of the transfers of a pipe's lowest layer, which all its methods come down to."""
    rest = bytearray()

    def real(method: str, *args: Any) -> Any:
        return getattr(io.FileIO, method)(file, *args)

    def read(size: int | None = -1, /) -> Any:
        if file.closed or (scope := child.scope()) is None:
            return real("read", size)
        size = -1 if size is None else size
        if not rest:
            request = {"pipe": name, "all": size < 0 or None}
            text = child.step(scope, "read", request, lambda: steps.as_text(real("read", size)))
            if text is None:  # a pipe that does not block
                return None
            piece = steps.as_bytes(text)
            if size < 0 or len(piece) <= size:
                return piece
            rest.extend(piece)  # the replayed code reads in smaller pieces
        piece = bytes(rest if size < 0 else rest[:size])
        del rest[: len(piece)]
        return piece

    def readinto(buffer: Any, /) -> int | None:
        view = memoryview(buffer).cast("B")
        if (piece := read(len(view))) is None:
            return None
        view[: len(piece)] = piece
        return len(piece)

    def write(data: Any, /) -> Any:
        if file.closed or isinstance(data, str) or (scope := child.scope()) is None:
            return real("write", data)
        request = {"input": steps.as_text(bytes(data))}
        return child.step(scope, "write", request, lambda: real("write", data))

    def fileno() -> Any:
        if child.is_real and (scope := child.scope()) and scope.recording:
            scope.recording.mark_unreplayable(
                "it took the descriptor of a child's pipe; do that in a @runreel.tool"
            )
        return real("fileno")

    if name == "stdin":
        vars(file).update(write=write, fileno=fileno)
    else:
        vars(file).update(read=read, readall=read, readinto=readinto, fileno=fileno)


def _method(original: Function, use: Function) -> Function:
    @functools.wraps(original)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        child: _Child | None = vars(self).get(_CHILD)
        if child is None:
            return original(self, *args, **kwargs)
        if child.has_ended and use is not _communicate:
            return None if use is _send_signal else self.returncode
        if (scope := child.scope()) is None:
            return original(self, *args, **kwargs)
        return use(
            _Use(self, child, scope, lambda: original(self, *args, **kwargs)), *args, **kwargs
        )

    return call


class _Use:
    """One call of a Popen's method in its run."""

    def __init__(self, process: Any, child: _Child, scope: Scope, real: Callable[[], Any]) -> None:
        self.process, self._child, self.scope, self._real = process, child, scope, real

    def made(self, name: str, **request: Any) -> Any:
        """Make the call as a step, and give or raise what it did."""
        process, child, results = self.process, self._child, []

        def real() -> dict[str, Any]:
            """The output of a timeout is kept as text too, and not inside the exception."""
            more: dict[str, Any] = {}
            try:
                result = self._real()
                output = result if isinstance(result, tuple) else ()
            except subprocess.TimeoutExpired as error:
                result, output = error, (error.output, error.stderr)
                more = {"timed_out": error.timeout}
            results.append(result)
            if child.files and process.returncode is not None:
                more |= {"files": temporary.left_in(child.files)}
            pipes = dict(zip(_PIPES[1:], map(steps.as_text, output), strict=False))
            return {"returncode": process.returncode} | pipes | more

        answer = child.step(self.scope, name, request, real)
        child.has_ended = answer["returncode"] is not None
        temporary.put_back(self.scope, child.files, answer.get("files", []))
        result = results[0] if results else self._rebuilt(answer)
        if isinstance(result, subprocess.TimeoutExpired):
            raise result
        return result

    def _rebuilt(self, answer: dict[str, Any]) -> Any:
        process = self.process
        process.returncode = answer["returncode"]
        if "stdout" not in answer:
            return process.returncode
        output = answer["stdout"], answer["stderr"]
        as_bytes = tuple(map(steps.as_bytes, output))
        if "timed_out" in answer:
            return subprocess.TimeoutExpired(process.args, answer["timed_out"], *as_bytes)
        for pipe in filter(None, (getattr(process, name) for name in _PIPES)):
            pipe.close()
        return output if process.text_mode else as_bytes


def _communicate(use: _Use, input: Any = None, timeout: float | None = None) -> Any:
    if (pipe := use.process.stdin) and not pipe.closed:
        with suppress(BrokenPipeError):
            pipe.flush()  # as it would itself, but where that is a step
    return use.made("communicate", input=steps.as_text(input), timeout=timeout)


def _wait(use: _Use, timeout: float | None = None) -> Any:
    return use.made("wait", timeout=timeout)


def _poll(use: _Use) -> Any:
    return use.made("poll")


def _send_signal(use: _Use, sig: Any) -> None:
    use.made("send_signal", signal=int(sig) if isinstance(sig, int) else sig)


_USES: dict[str, Function] = {
    "communicate": _communicate,
    "wait": _wait,
    "poll": _poll,
    "send_signal": _send_signal,
}
