"""Finds the step after which a run's failure was settled.

The run is replayed exactly, to see that this code still fails as it did. It is then forked a few
times a round, from the steps that `search` chooses by what the earlier forks showed. The forks are
made and judged as a proof's are, so the two agree on what a success is.
"""
