"""Runs one module of CPython's own tests, after `init` if asked, and writes each test's outcome."""

import json
import sys
import unittest
from pathlib import Path

if __name__ == "__main__":
    name, order, output = sys.argv[1:]
    if order == "init":
        import runreel

        runreel.init()
    from test import support

    support.use_resources = []  # so no network, and nothing that takes minutes
    support.verbose = 0
    outcomes = {}

    class Result(unittest.TestResult):
        def startTest(self, test):
            outcomes[test.id()] = "passed"
            super().startTest(test)

    result = Result()
    unittest.defaultTestLoader.loadTestsFromName(f"test.{name}").run(result)
    outcomes |= {test.id(): "skipped" for test, _ in result.skipped}
    for test, trace in result.errors + result.failures:
        outcomes[getattr(test, "test_case", test).id()] = "failed"
        print(test.id(), trace)
    Path(output).write_text(json.dumps(outcomes))
