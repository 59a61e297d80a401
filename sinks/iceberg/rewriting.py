"""Changes or removes the rows of given runs, one file at a time, so that memory is bounded."""

from collections.abc import Callable, Collection

import pyarrow as pa

from runreel.sinks.iceberg import commits, datafiles
from runreel.sinks.iceberg.file_index import FileIndex
from runreel.sinks.iceberg.lake import Lake

_BYTES_A_COMMIT, _FILES_A_COMMIT = 32 << 20, 100


def rewrite(
    lake: Lake,
    files: FileIndex,
    name: str,
    run_ids: Collection[str],
    change: Callable[[pa.Table], pa.Table],
    stopped: Callable[[], bool] = lambda: False,
) -> bool:
    """Pass each file that holds any of the runs through `change`, perhaps more than once.

    False if it was stopped first.
    """
    done: set[str] = set()

    def some() -> bool:
        table = lake.create(name)
        added, removed, size = [], [], 0
        for file in files.holding(table, run_ids):
            if file.file_path not in done and size < _BYTES_A_COMMIT:
                level = datafiles.FINAL if datafiles.is_final(file) else datafiles.TIGHT
                added += files.write(table, change(datafiles.read(table, file)), level)
                removed.append(file)
                size += max(datafiles.raw_bytes(file), _BYTES_A_COMMIT // _FILES_A_COMMIT)
        if removed:
            commits.commit(table, files, commits.Edit(added, removed), slow=True)
            done.update(file.file_path for file in added)
        return bool(removed)

    while not stopped():
        if not commits.retry_on_conflict(some):
            return True
    return False
