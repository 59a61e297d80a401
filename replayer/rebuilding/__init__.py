"""Replays an imported run, whose requests and replies were not kept as they were sent.

Theory of operation. A trace or transcript holds what was said, in no provider's own form. `script`
reads it into what a replay needs: the model's turns, the tools' results and the user's turns. It
also says what is lacking, before any code runs. `inputs` works out the agent's arguments from the
first prompt.

`matcher` then answers the agent. A model call is matched by `gist`, which keeps of a conversation
only what no provider's format changes, and `replies` writes the answer in the format that the agent
asked in. A tool is matched by its name and arguments, and `tool_results` gives its result the type
that the import lost. All else is an ordinary replay, with its seal and its verdicts; `player`
leaves out the comparisons that an import cannot support.
"""


class Lacking(Exception):
    """The imported run does not hold what the replay needs, and the message says what."""
