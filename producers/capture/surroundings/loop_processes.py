"""Captures the children of asyncio's and uvloop's event loops, between transport and protocol.

All that the loop tells the protocol is one streamed step, which replay tells it again at the
recorded moments. The start, each write, each signal and each wait are steps of their own.
"""

import asyncio
import functools
import subprocess
from collections import deque
from collections.abc import Callable
from types import ModuleType
from typing import Any

from runreel.producers.capture.surroundings import commands, steps, temporary
from runreel.producers.capture.surroundings.entry_points import agents_scope
from runreel.producers.capture.surroundings.ledger import ledger_of
from runreel.producers.context import unrecorded, within
from runreel.producers.patching.declining import Declined
from runreel.producers.patching.stand_ins import Function
from runreel.producers.sdk import background
from runreel.producers.sdk.scope import Scope, capturing
from runreel.producers.sdk.tools import StepListener

_PIPES = ("stdin", "stdout", "stderr")


def patch(module: ModuleType) -> None:
    """Capture the two methods by which an event loop starts a child."""
    loop_class = module.Loop if module.__name__ == "uvloop" else module.BaseEventLoop
    for name in ("subprocess_exec", "subprocess_shell"):
        setattr(loop_class, name, _starting(getattr(loop_class, name), name == "subprocess_shell"))


def _starting(original: Function, is_shell: bool) -> Function:
    declined = Declined(original)

    @functools.wraps(original)
    async def start(loop: Any, protocol_factory: Function, *args: Any, **kwargs: Any) -> Any:
        options = dict.fromkeys(_PIPES, subprocess.PIPE) | kwargs | {"shell": is_shell}
        scope = agents_scope("processes") if args else None
        command = scope and commands.described(scope, args[0] if is_shell else args, options)
        if not (scope and command):
            return await declined.function(loop, protocol_factory, *args, **kwargs)
        child = (_Replayed if scope.player else _Recorded)(scope, command.files, options)
        child.protocol = protocol_factory()

        async def real() -> dict[str, Any]:
            await declined.function(loop, lambda: _Tap(child), *args, **kwargs)  # type: ignore[arg-type]
            return {"process": child.id}

        started = await steps.change(
            scope, "processes", "asyncio.subprocess", command.request, real
        )
        if isinstance(child, _Replayed):
            child.begin(started["process"])
        return child, child.protocol

    vars(start)["declined"] = declined
    return start


class _Child(asyncio.SubprocessTransport):
    """The transport that the agent gets, which makes steps of what it does to the child."""

    real: Any = None
    protocol: Any

    def __init__(self, scope: Scope, files: list[str], options: dict[str, Any]) -> None:
        super().__init__()
        self._scope, self._files, self.id = scope, files, 0
        self._piped = [options[name] == subprocess.PIPE for name in _PIPES]

    def step(self, name: str, request: dict[str, Any], real: Function) -> Any:
        """Record or answer one use of the child. Outside its run `real` is only called."""
        scope = capturing("processes")
        if scope is None or (self.real and ledger_of(scope) is not ledger_of(self._scope)):
            return real()
        request = {"process": self.id} | request
        return steps.change(scope, "processes", f"asyncio.subprocess.{name}", request, real)

    def send_signal(self, signal: int) -> None:
        """Signal the child."""
        self._signal("send_signal", int(signal))

    def terminate(self) -> None:
        """Ask the child to end."""
        self._signal("terminate")

    def kill(self) -> None:
        """End the child."""
        self._signal("kill")

    def _signal(self, name: str, *number: int) -> None:
        request = {"signal": number[0]} if number else {}
        self.step(name, request, lambda: self.real and getattr(self.real, name)(*number))

    async def _wait(self) -> Any:
        """This is what `asyncio.subprocess.Process.wait` calls."""

        async def real() -> Any:
            return await self.real._wait() if self.real else self.get_returncode()

        return await self.step("wait", {}, real)


class _Recorded(_Child):
    """Stands before the loop's own transport."""

    def connected(self, transport: Any) -> StepListener:
        """Take the real transport, and open the step of what the child will do."""
        self.real, self.id = transport, transport.get_pid()
        commands.adopted(self._scope, self.id)
        call = background.call_of("asyncio.subprocess.output", {"process": self.id})
        step = background.begin(self._scope, "processes", call, "values")
        step.answered = True
        self.tell("connection_made", self)
        return StepListener(step, self._scope)

    def tell(self, event: str, *args: Any) -> None:
        """Pass an event on to the agent's protocol, as part of its run."""
        with within(self._scope):
            getattr(self.protocol, event)(*args)

    def exit(self) -> dict[str, Any]:
        """Describe how the child has ended."""
        with unrecorded():
            files = temporary.left_in(self._files)
        temporary.put_back(self._scope, self._files, files)
        return {"returncode": self.real.get_returncode(), "files": files}

    def get_pipe_transport(self, fd: int) -> Any:
        """Give the transport of one of the child's pipes, or None."""
        pipe = self.real.get_pipe_transport(fd)
        return _Input(self, pipe) if fd == 0 and pipe else pipe

    def get_pid(self) -> int:
        """Give the child's id."""
        return self.id

    def get_returncode(self) -> Any:
        """Give the child's return code, or None while it runs."""
        return self.real.get_returncode()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        """Ask the real transport."""
        return self.real.get_extra_info(name, default)

    def is_closing(self) -> Any:
        """Whether it has been closed."""
        return self.real.is_closing()

    def close(self) -> None:
        """Close the pipes, and end the child if it still runs."""
        with unrecorded():
            self.real.close()


class _Tap(asyncio.SubprocessProtocol):
    """The protocol that the loop gets, which records each event and passes it on."""

    def __init__(self, child: _Recorded) -> None:
        self._child = child

    def connection_made(self, transport: Any) -> None:
        self._output = self._child.connected(transport)

    def pipe_data_received(self, fd: int, data: Any) -> None:
        # Under these two names the pieces are joined for redaction.
        self._output.yielded({"index": fd, "content": steps.as_text(data)})
        self._child.tell("pipe_data_received", fd, data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._output.yielded({"closed": fd, "broken": exc is not None})
        self._child.tell("pipe_connection_lost", fd, exc)

    def process_exited(self) -> None:
        self._output.yielded(self._child.exit())
        self._child.tell("process_exited")

    def connection_lost(self, exc: Exception | None) -> None:
        self._output.yielded({})
        self._output.returned(None)
        self._child.tell("connection_lost", exc)

    def pause_writing(self) -> None:
        self._child.tell("pause_writing")

    def resume_writing(self) -> None:
        self._child.tell("resume_writing")


class _Replayed(_Child):
    """Has no process, and tells the protocol what the recorded one did."""

    def begin(self, recorded_id: int) -> None:
        """Connect the protocol, and start to tell it the recorded events."""
        player = self._scope.player
        assert player
        self._player, self.id = player, recorded_id
        self._seen_id = commands.adopted(self._scope, recorded_id)
        self._returncode: int | None = None
        self._pipes = [_IdlePipe() if is_piped else None for is_piped in self._piped]
        self._is_closing = False
        call = background.call_of("asyncio.subprocess.output", {"process": recorded_id})
        self._events = deque(player.answer(call, self._scope).timed_pieces())
        self.protocol.connection_made(self)
        with unrecorded():  # so that it is no lane
            self._telling = asyncio.create_task(self._tell_all())

    async def _tell_all(self) -> None:
        while self._events:
            await self._player.clock.until(self._events[0][1])
            self._tell_what_is_due()

    def _tell_what_is_due(self) -> None:
        while self._events and (self._events[0][1] or 0) <= self._player.clock.now_us:
            self._tell_next()

    def _tell_next(self) -> None:
        with within(self._scope):
            self._tell(self._player.value(self._events.popleft()[0], None))

    def _tell(self, event: dict[str, Any]) -> None:
        if "content" in event:
            if event["content"]:
                self.protocol.pipe_data_received(event["index"], steps.as_bytes(event["content"]))
        elif "closed" in event:
            if pipe := self._pipes[event["closed"]]:
                pipe.close()
            error = BrokenPipeError() if event["broken"] else None
            self.protocol.pipe_connection_lost(event["closed"], error)
        elif "returncode" in event:
            self._returncode = event["returncode"]
            temporary.put_back(self._scope, self._files, event["files"])
            self.protocol.process_exited()
        else:
            self.protocol.connection_lost(None)

    async def _wait(self) -> Any:
        code = await super()._wait()
        self._tell_what_is_due()
        while self._events and self._returncode is None:  # a wait can hear of the exit first
            self._tell_next()
        return code

    def get_pipe_transport(self, fd: int) -> Any:
        """Give what stands for one of the child's pipes, or None."""
        pipe = self._pipes[fd]
        return _Input(self, pipe) if fd == 0 and pipe else pipe

    def get_pid(self) -> int:
        """Give an id that no process has."""
        return self._seen_id

    def get_returncode(self) -> int | None:
        """Give the recorded return code, once its moment has come."""
        return self._returncode

    def is_closing(self) -> bool:
        """Whether it has been closed."""
        return self._is_closing

    def close(self) -> None:
        """Mark it as closed. What followed from that is among the recorded events."""
        self._is_closing = True


class _IdlePipe(asyncio.Transport):
    """A replayed child's pipe, which takes everything and never needs a pause."""

    _is_closing = False

    def is_closing(self) -> bool:
        return self._is_closing

    def close(self) -> None:
        self._is_closing = True

    def can_write_eof(self) -> bool:
        return True

    def get_write_buffer_size(self) -> int:
        return 0

    def _nothing(self, *_: Any, **__: Any) -> None:
        pass

    abort = write_eof = close
    write = pause_reading = resume_reading = set_write_buffer_limits = _nothing


class _Input:
    """A child's standard input, each write to which is a step."""

    def __init__(self, child: _Child, pipe: Any) -> None:
        self._child, self._pipe = child, pipe

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pipe, name)

    def write(self, data: Any) -> None:
        real: Callable[[], None] = functools.partial(self._pipe.write, data)
        self._child.step("write", {"input": steps.as_text(data)}, real)

    def writelines(self, lines: Any) -> None:
        self.write(b"".join(lines))
