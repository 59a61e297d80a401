"""Shows whether a new version of an agent fails less than the old one, beyond chance.

Theory of operation. A failed run often succeeds when the model is merely asked again, so a fork of
the new version shows nothing alone. Each run is therefore tried with both versions, in rounds.

Round 0 replays it exactly, for free. If neither version leaves the recording, that settles the run.
Otherwise round 1 forks both equally often, from the first step at which either left. A run's forks
share its input and its past, so the run is the unit of evidence: it gives one difference of failure
rates, and the interval is over those.

A mean can hide a few good runs that the change breaks. So a good run that looks worse is forked
again in round 2, and if it still does, many times in round 3. Only those last forks judge it, since
the earlier ones were picked for looking bad.

A fork may show nothing: it needed a tool that may not run, say. Wherever that could help the new
version, it counts as a failure of the new one or as a success of the old one.

`planning` and `deciding` are pure functions of the trials so far. So a proof resumes by reading its
trials back, and its error rates can be measured with no model.
"""
