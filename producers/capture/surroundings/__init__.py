"""Captures the process's surroundings: child processes, files, listings and variables.

Theory of operation. What a run does here is either a change or a read.

A change (a command, a write, a removal) is a background step like any other call. Replay compares
it, answers it and never makes it, and one that differs is a divergence.

A read is a step too, but a looser one, because programs cache what they read and look at the disk
in more ways than they depend on. Replay gives the recorded outcome if it has one. If it has none
the read goes on to the watch, which lists it as live data and so puts a fix in doubt. A read that
is no longer made is no difference. `replayer/readings.py` decides.

So there is no model of a file system. A run sees what it or its child wrote because the read that
followed was recorded, and that answer is right as long as every change before it was the same.

Each wrapper lies outside the watch's, and whatever it declines falls through to that.
"""
