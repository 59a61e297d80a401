"""The watch: notices what a run does to the world, or reads from it, that is not captured.

Each way out of the process has an entry point in Python: `open`, a socket's `send`, a driver's
`execute`. The files here wrap those, and describe each call as a kind and a target. `noticing`
then tells whoever the calling code belongs to. A recording names the crossing and lets it happen;
a replay's guard stops it, or counts it as a read of live data.

Entry points are wrapped because an audit hook slows every `id()` in the process, cannot be removed,
and sees neither a send on an open socket nor a native driver.
"""
