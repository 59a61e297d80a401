import sys

import runreel
from tests.kit.commands import spawn
from tests.kit.runs import record

CELLS = """
import sys
from runreel.schemas.trajectory import Trajectory

assert Trajectory("a", [], [], {})._repr_html_() is None
assert not any(name.startswith("runreel.viewer") for name in sys.modules)

import runreel

print(runreel.reproduce(sys.argv[1])._repr_html_())
"""


def test_a_reproduced_run_draws_itself_though_a_trajectory_knows_no_viewer():
    run = record(runreel.agent(lambda: "a drawn answer"))
    done = spawn(sys.executable, "-c", CELLS, run.run_id)
    assert done.out.startswith("<iframe") and "a drawn answer" in done.out, done.err
