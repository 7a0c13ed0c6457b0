"""The fork server: imports the slow modules once, then forks a supervisor for each worker."""

from __future__ import annotations

import gc
import importlib
import json
import os
import shutil
import socket
import sys
from collections.abc import Sequence

from ..host.huge_pages import malloc_asks_for_huge_pages, remove_huge_page_variables
from . import harness
from .forking import fork_blocker, serve
from .import_hooks import reduced_gc
from .main import prepare, run_task
from .messages import ServerReady, ServerSettings


def main() -> None:
    settings: ServerSettings = json.loads(sys.argv[1])
    control = socket.socket(fileno=settings["control"])
    control.set_inheritable(False)
    if settings["huge_pages"]:
        remove_huge_page_variables()
        if malloc_asks_for_huge_pages():
            harness.record("huge_pages")
    profile = prepare(settings)
    with reduced_gc():
        ready: ServerReady = {"fork_blocker": _preload(settings["preload"]) if settings["preload"] else ""}
        gc.freeze()  # a collection in a worker would otherwise touch, and so copy, every page
    control.send(json.dumps(ready).encode())
    if ready["fork_blocker"]:
        os._exit(0)
    connection = serve(control, settings["scratch"])
    if connection is None:  # the runner was killed; at a normal exit it ends this process first
        shutil.rmtree(settings["scratch"], ignore_errors=True)
        os._exit(0)
    harness.record("fork_server")
    harness.record("frozen_gc")
    run_task(connection, profile, forked=True)


def _preload(modules: Sequence[str]) -> str:
    """Imports the modules. Returns the reason if it is then unsafe to fork workers, or else an empty string."""
    try:
        for name in modules:
            importlib.import_module(name)
    except BaseException as error:  # a fresh interpreter will get the same error, and report it for its suite
        return f"importing failed with {type(error).__name__}"
    return fork_blocker()
