"""The MCP server, through which a coding agent reads runs and replays them.

A tool's answer is a lazy series of lines, of any length. `paging` cuts it into pages and keeps the
rest under a cursor, so no tool has to fit by itself, and a later page belongs to the same result as
the first. Only `server` knows the SDK, and it imports no warehouse until a tool is called.
"""
