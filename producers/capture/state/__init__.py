"""Captures what earlier runs left on the object whose method is the agent.

Theory of operation. An object holds code, such as a prompt that `__init__` sets, beside data, such
as a chat's history. Replay must take the first from today and the second from the recording, or an
edited prompt would pass unnoticed. Nothing marks which is which, but time tells them apart: what
the object held when its first run began is taken for code, and what has changed since is data.

So the first run keeps a snapshot in memory, and each later run records its changes against that:
"these four messages were added to `history`". Replay applies those changes to today's object. An
object that has served runs in this process is first wound back to its own snapshot, and when the
replay ends everything is put back as it was.
"""
