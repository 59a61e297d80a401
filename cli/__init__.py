"""The `runreel` command. Each command imports what it needs only when it runs.

To add one, write a file with `register(commands)` in the room for its job, and name it under
a heading of `main._COMMANDS`.
"""
