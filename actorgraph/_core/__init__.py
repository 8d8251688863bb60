"""Every decision of a run, made synchronously: commit, route, join, detect races."""
