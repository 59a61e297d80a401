"""Given an agent and run files, replays them in a sealed worker and prints a row for each."""

import json
import sys
from contextlib import closing
from pathlib import Path

from runreel import settings
from runreel.replayer.cohorts.engines import Engine, Pool
from runreel.replayer.plans import Plan
from runreel.replayer.reports.rows import as_row

if __name__ == "__main__":
    plan = Plan(settings.load(), sys.argv[1], None)
    with closing(Pool(plan, None, Engine(1))) as pool:
        for result in pool.replay([Path(name) for name in sys.argv[2:]]):
            print(json.dumps(as_row(result), default=str))
