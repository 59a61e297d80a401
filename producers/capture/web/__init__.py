"""Captures what a web view is given and what it gives back, and streams that an agent returns.

A request is no plain data, so the run's input holds only its method and address. Its headers and
what middleware put on it are an opening step, `request`. Its body is another, `request body`, which
is copied while the view reads it and finished as the run ends. Replay builds the framework's own
request from the two, with no server. A response is stored as its status, headers and body.

`served` and `bodies` are what the frameworks share, and `views` is the way in for a replay.
"""
