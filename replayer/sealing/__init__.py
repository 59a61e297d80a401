"""The seal: stops whatever replayed code does that is not captured from taking effect.

There are two layers. The guard is Python. It hears of each call through the watch's wrappers, so
it knows the line and stops the call before it starts, but it sees only what Python does.

In a worker on Linux the kernel stands behind it. Once the user's module is imported, the worker
installs a seccomp filter on all its threads, which children inherit and nothing can lift. Each
system call that could send or change something then waits for the supervisor, a thread of the
parent process. The supervisor lets through what is private to the worker or allowed. About the
rest it asks the worker, which reads the waiting thread's stack: a log's write or a fork's call to
its model goes on, and anything else is refused and named. Without an answer the call is refused,
and so is every call once the supervisor is gone.

The calls are judged one by one, and not by rules that the kernel keeps (Landlock), because such
rules can never be widened again for a check or a fork's permitted tool, filter by port and not by
host, and do not tell of a refusal that C code or a shell swallows. The price is that the seal
holds against mistakes, and not against code that is written to race it.
"""
