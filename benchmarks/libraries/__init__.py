"""One module a library, each imported only in a process of its own.

A module has `TASKS`, which maps a task to its set-ups by name, and `run_async(fn, job)`. A set-up is a function, sync
or async, of a `Job`. It builds its graph, runs it inside `job.timed()`, and returns the result for the check.
"""
