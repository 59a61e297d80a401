"""Which files are no part of the world: devices, locks, bytecode, code and prompts."""

import os
import re
from pathlib import Path, PurePath

from runreel.producers.origins.stack import is_installed

_DEVICE = re.compile(r"/dev/(null|zero|full|u?random|tty|ptmx|pts/\d+|std(in|out|err))")
_SEMAPHORE = re.compile(r"/dev/shm/(sem\.|pym-)[^/]*")
_LOCK = re.compile(r".*[._-](lock|lck)")
_LONGEST_LOCK = 64  # bytes: room for a process id, and none for `poetry.lock`
_MOST_LOCKS = 1000
_locks: dict[str, None] = {}
"""Those that were missing or empty when first met, and so are not held by anyone else."""
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/usr/lib/", "/usr/share/", "/etc/ssl/", "/etc/pki/")
_TEMPLATES = (".j2", ".jinja", ".jinja2", ".mustache", ".prompt", ".prompty", ".tmpl")
_TEXTS = (".html", ".json", ".md", ".toml", ".txt", ".xml", ".yaml", ".yml")
_PROMPT = re.compile(
    r"(^|/)(prompts?|templates)/|prompt[^/]*(?<!\.json)$|(^|/)prompts?\.json$"
    r"|(^|/)(system|instructions|template)\.(txt|md)$"
)
_SECRET = re.compile(
    r"(^|/)(\.env(rc|[._-][^/]*)?|[^/]+\.(env|pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|tfvars)"
    r"|id_(rsa|dsa|ecdsa|ed25519)[^/]*|[._]netrc|\.(pgpass|npmrc|pypirc|htpasswd|git-credentials)"
    r"|\.my\.cnf|kubeconfig|token\.(json|txt|pickle)"
    r"|\.?(secrets?|credentials)\.(json|ya?ml|toml|ini|cfg|txt|csv)"
    r"|(client_secret|service[_-]account)[^/]*\.json|[^/]*[_-]credentials\.json"
    r"|[^/]*(api[_-]?key|password)s?\.txt)$"
    r"|(^|/)(\.(ssh|aws|gnupg|kube|docker|azure|secrets)|\.config/gcloud|secrets)/|^/etc/shadow$"
)


def may_change(path: str) -> bool:
    """Whether a change to this absolute path alters nobody's data."""
    if _DEVICE.fullmatch(path) or _SEMAPHORE.fullmatch(path):
        return True
    if _LOCK.fullmatch(path):
        if (size := _size(path)) == 0:
            _locks[path] = None
            for oldest in list(_locks)[:-_MOST_LOCKS]:
                _locks.pop(oldest, None)
        return size <= _LONGEST_LOCK or path in _locks
    # Even to read a SQLite database in WAL mode takes its index and an empty log.
    return path.endswith("-shm") and Path(path[:-4]).is_file()


def kind_of_removal(path: str) -> str:
    """Class a removal as `write`, or as `unlock` for a lock that another process may hold.

    Such a lock must not be taken away.
    """
    is_anothers = _LOCK.fullmatch(path) and path not in _locks and 0 < _size(path) <= _LONGEST_LOCK
    return "unlock" if is_anothers else "write"


def is_empty_sqlite_log(path: str) -> bool:
    """Whether making or removing this file is part of reading a database in WAL mode."""
    return path.endswith("-wal") and _size(path) == 0 and Path(path[:-4]).is_file()


def is_bytecode(path: str) -> bool:
    """Whether a path is Python's cache of compiled modules, or lies in it."""
    return "/__pycache__" in path


def is_fixed(path: str) -> bool:
    """Whether a read of this absolute path gives code or the machine's set-up, and not data."""
    return path.endswith((".py", ".pyc")) or is_set_up(path)


def is_set_up(path: str) -> bool:
    """Whether an absolute path belongs to Python, an installed package or the system."""
    return is_installed(path) or (path.startswith(_SYSTEM) and not path.startswith("/dev/shm/"))


def is_secret(path: str) -> bool:
    """Whether a file's name marks it as a key or a store of secrets, which is never recorded."""
    return bool(_SECRET.search(path.lower()))


def is_prompt(relative: str) -> bool:
    """Whether a file's name, from the project's folder, marks it as a prompt or template."""
    name = relative.lower()
    return name.endswith(_TEMPLATES) or (name.endswith(_TEXTS) and bool(_PROMPT.search(name)))


def is_within(path: str, folder: str) -> bool:
    """Whether a path is the folder or lies under it. Both are absolute."""
    return PurePath(path).is_relative_to(folder)


def resolved(path: str, entry: bool) -> str:
    """Make a path absolute, with its links followed.

    With `entry` the last part stays, as when a link itself is removed.
    """
    folder, name = os.path.split(path.rstrip(os.sep) or os.sep)
    if _DEVICE.fullmatch(path):
        return path
    if entry and name not in ("", ".", ".."):
        return os.path.join(os.path.realpath(folder), name)  # noqa: PTH118
    return os.path.realpath(path)


def _size(path: str) -> int:
    try:
        return Path(path).stat().st_size
    except OSError:
        return 0
