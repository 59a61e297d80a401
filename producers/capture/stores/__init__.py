"""Captures the clients of databases and other stores, at their own API and never on the wire.

Theory of operation. A driver's classes keep their places: `methods.py` wraps the methods that reach
the server. In a recording each call of one is a background step with its arguments, its result and
the state that it left on its object. The rows that are then read from a cursor become further
pieces of the same step (`rows.py`), so a query is one step however it is read. Rows are kept as the
server gave them, and the user's row factory runs in replay as it did before.

A connection outlives runs and is shared between them, so a step belongs to the run that makes the
call, and does not say which connection it used. Connecting is a reusable step that holds no
address or password. In replay it gives an offline connection: an instance of the driver's class
that reaches nothing (`offline.py`). A real connection is answered in just the same way.

A file in `drivers/` names one driver's methods, and knows how to make its offline connection.
"""
