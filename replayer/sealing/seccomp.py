"""The kernel's interface: a filter that makes chosen system calls wait for another process."""

import ctypes
import errno
import fcntl
import mmap
import os
import platform
import socket
import struct
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

# Each call's number on x86-64 and on ARM64, which lacks the older ones.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "write": (1, 64),
    "writev": (20, 66),
    "pwrite64": (18, 68),
    "pwritev": (296, 70),
    "pwritev2": (328, 287),
    "sendfile": (40, 71),
    "splice": (275, 76),
    "tee": (276, 77),
    "vmsplice": (278, 75),
    "copy_file_range": (326, 285),
    "mmap": (9, 222),
    "ioctl": (16, 29),
    "ftruncate": (77, 46),
    "fallocate": (285, 47),
    "fchmod": (91, 52),
    "fchown": (93, 55),
    "fsetxattr": (190, 7),
    "fremovexattr": (199, 16),
    "open": (2, None),
    "openat": (257, 56),
    "creat": (85, None),
    "truncate": (76, 45),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "rmdir": (84, None),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "link": (86, None),
    "linkat": (265, 37),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "chmod": (90, None),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "connect": (42, 203),
    "bind": (49, 200),
    "listen": (50, 201),
    "accept": (43, 202),
    "accept4": (288, 242),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "sendmmsg": (307, 269),
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "pidfd_send_signal": (424, 424),
    "ptrace": (101, 117),
    "process_vm_writev": (311, 271),
    "msgsnd": (69, 189),
    "mq_timedsend": (242, 182),
    "mq_unlink": (241, 181),
    "shmat": (30, 196),
    "io_submit": (209, 2),
    "io_uring_enter": (426, 426),
    "mount": (165, 40),
    "umount2": (166, 39),
    "move_mount": (429, 429),
    "chroot": (161, 51),
    "reboot": (169, 142),
    "sethostname": (170, 161),
    "settimeofday": (164, 170),
    "clock_settime": (227, 112),
    "open_by_handle_at": (304, 265),
}
# Said not to exist, so that a caller falls back to a call that can be judged.
_ABSENT = {"io_uring_setup": (425, 425), "io_setup": (206, 0), "openat2": (437, 437)}
_NEWEST_KNOWN = 462
_SECCOMP, _ARCHITECTURES = (317, 277), (0xC000003E, 0xC00000B7)
_MACHINES = {"x86_64": 0, "aarch64": 1}
_CHANGING_IOCTLS = (0x40049409, 0x4020940D, 0x40086602, 0x401C5820)  # clone a file, set its flags

HANDOVER = int(socket.MSG_DONTROUTE | socket.MSG_EOR | 0x4000 | 0x800)
"""The flags of the one `sendmsg` that cannot wait, since it brings the supervisor its listener."""

_ALLOW, _ASK, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.ENOSYS
_LOAD, _EQUAL, _GREATER, _ANY_BIT, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_NO_NEW_PRIVILEGES, _SET_FILTER = 38, 1
_ALL_THREADS_WITH_A_LISTENER, _WAIT_THROUGH_SIGNALS = 1 | 4 | 8 | 16, 32
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_Instruction = tuple[int, int, int, int]


class Notification(NamedTuple):
    """A system call that waits for an answer."""

    id: int
    thread: int
    call: str
    arguments: tuple[int, ...]


def install(handover_socket: int) -> int:
    """Seal this process, its threads and all their children for good. Returns the listener.

    Raises OSError where the kernel cannot: before Linux 5.7, or under another listener.
    """
    libc, machine = ctypes.PyDLL(None, use_errno=True), _machine()
    code = b"".join(struct.pack("HBBI", *each) for each in _program(machine, handover_socket))
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    libc.prctl(*map(ctypes.c_ulong, (_NO_NEW_PRIVILEGES, 1, 0, 0, 0)))
    for more in (_WAIT_THROUGH_SIGNALS, 0):  # which Linux 5.19 added
        numbers = _SECCOMP[machine], _SET_FILTER, _ALL_THREADS_WITH_A_LISTENER | more
        if (listener := libc.syscall(*map(ctypes.c_ulong, numbers), program)) >= 0:
            return int(listener)
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def receive(listener: int) -> Notification:
    """Take the next waiting system call. Raises OSError if its thread has gone on meanwhile."""
    data = bytearray(_NOTIFICATION.size)
    fcntl.ioctl(listener, _RECEIVE, data)
    token, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(data)
    return Notification(token, thread, _names()[number], tuple(arguments))


def let_through(listener: int, waiting: Notification) -> None:
    """Let the kernel carry out a waiting call."""
    fcntl.ioctl(listener, _SEND, bytearray(_RESPONSE.pack(waiting.id, 0, 0, _CONTINUE)))


def refuse(listener: int, waiting: Notification, pretend: int | None = None) -> None:
    """Make a waiting call fail for lack of permission, or else do nothing and return `pretend`."""
    outcome = (0, -errno.EACCES) if pretend is None else (pretend, 0)
    fcntl.ioctl(listener, _SEND, bytearray(_RESPONSE.pack(waiting.id, *outcome, 0)))


def _machine() -> int:
    if platform.machine() not in _MACHINES:
        raise OSError(errno.ENOSYS, f"the system calls of {platform.machine()} are not known")
    return _MACHINES[platform.machine()]


@cache
def _names() -> dict[int | None, str]:
    return {numbers[_machine()]: name for name, numbers in _NUMBERS.items()}


def _program(machine: int, handover_socket: int) -> Iterator[_Instruction]:
    yield _LOAD, 0, 0, 4
    yield from _unless(_EQUAL, _ARCHITECTURES[machine], _NO_SUCH_CALL)
    yield _LOAD, 0, 0, 0
    yield from _when(_GREATER, _NEWEST_KNOWN, _NO_SUCH_CALL)
    for numbers in _ABSENT.values():
        yield from _when(_EQUAL, numbers[machine], _NO_SUCH_CALL)
    for name, both in _NUMBERS.items():
        if (number := both[machine]) is not None:
            body = [*_exceptions(name, handover_socket), (_RETURN, 0, 0, _ASK)]
            yield from [(_EQUAL, 0, len(body), number), *body]
    yield _RETURN, 0, 0, _ALLOW


def _exceptions(call: str, handover_socket: int) -> Iterator[_Instruction]:
    """Lets through the uses of a call that change nothing."""
    if call in ("open", "openat"):  # to open for writing is harmless, since each write is judged
        yield _argument(1 if call == "open" else 2)
        yield from _unless(_ANY_BIT, os.O_CREAT | os.O_TRUNC, _ALLOW)
    elif call == "mmap":
        yield from [_argument(2), *_unless(_ANY_BIT, mmap.PROT_WRITE, _ALLOW)]
        yield from [_argument(3), *_unless(_ANY_BIT, mmap.MAP_SHARED, _ALLOW)]
        yield from _when(_ANY_BIT, mmap.MAP_ANONYMOUS, _ALLOW)
    elif call == "ioctl":
        yield _argument(1)
        for request in _CHANGING_IOCTLS:
            yield from _when(_EQUAL, request, _ASK)
        yield _RETURN, 0, 0, _ALLOW
    elif call == "kill":  # a worker whose parent has died must still be able to end its own group
        yield from [_argument(0), *_when(_EQUAL, 0, _ALLOW)]
    elif call == "sendmsg":
        yield from [_argument(0), *_unless(_EQUAL, handover_socket, _ASK)]
        yield from [_argument(2), *_when(_EQUAL, HANDOVER, _ALLOW)]


def _argument(number: int) -> _Instruction:
    """Load the lower half of a system call's argument."""
    return _LOAD, 0, 0, 16 + 8 * number


def _when(test: int, value: int, action: int) -> list[_Instruction]:
    return [(test, 0, 1, value), (_RETURN, 0, 0, action)]


def _unless(test: int, value: int, action: int) -> list[_Instruction]:
    return [(test, 1, 0, value), (_RETURN, 0, 0, action)]
