"""A library's own process: `python -m benchmarks.worker LIBRARY TASK FOLDER`.

It prints the names of the task's set-ups, then answers each line `[setup, size]` with a line of figures, in JSON.
"""

import importlib
import json
import os
import sys
from pathlib import Path
from types import ModuleType

from benchmarks.job import sample

_NO_TELEMETRY = ("BURR_TELEMETRY_ENABLED", "LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2")


def load_library(name: str) -> ModuleType:
    os.environ.update(dict.fromkeys(_NO_TELEMETRY, "false"))
    return importlib.import_module(f"benchmarks.libraries.with_{name.lower().replace('-', '_')}")


def serve(name: str, task: str, folder: str) -> None:
    # Whatever a library prints must not be taken for an answer.
    answers, sys.stdout = sys.stdout, sys.stderr
    library = load_library(name)
    print(json.dumps(list(library.TASKS[task])), file=answers, flush=True)
    for line in sys.stdin:
        setup, size = json.loads(line)
        print(json.dumps(sample(library, task, setup, size, Path(folder))), file=answers, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
