"""A worker process: it answers the server's calls, one at a time, and ends when the server does."""

import gc
import json
import os
import queue
import signal
import socket
import threading
import traceback
from pathlib import Path
from typing import Any

from filbert.api.problems import problem_of
from filbert.api.settings import ServiceSettings
from filbert.api.store import Store
from filbert.api.tasks import TASKS
from filbert.api.work import Orders, Work
from filbert.sampler.memory import max_trace_bytes

# Jobs give way to requests, and to the checks of new jobs.
NICENESS = {"job": 5, "helper": 2, "clerk": 0}


def serve(connection: socket.socket, role: str, settings: ServiceSettings) -> None:
    # Ctrl-C and systemd signal every process, and the server then asks for checkpoints.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.SIG_IGN)
    gc.freeze()  # so that collections are quick, and the pages of the imports stay shared
    os.nice(NICENESS[role])
    calls: queue.SimpleQueue[tuple[dict[str, Any], Orders]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, calls), daemon=True).start()
    store = Store(settings)
    max_trace_bytes.set(settings.max_trace_bytes)

    def send(**message: Any) -> None:
        connection.sendall(json.dumps(message).encode() + b"\n")

    while True:
        call, orders = calls.get()
        if call["gpu"]:
            os.environ["FILBERT_GPU"] = call["gpu"]
        arguments = call["arguments"]
        folder, scratch = Path(arguments.pop("folder")), Path(arguments.pop("scratch"))
        work = Work(settings, store, arguments.pop("owner"), folder, scratch, orders, lambda note: send(note=note))
        send(**_reply(call["call"], work, arguments))


def _reply(task: str, work: Work, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"value": TASKS[task](work, **arguments)}
    except Exception as error:
        problem = problem_of(error)
        return {"problem": problem.model_dump()} | (
            {"traceback": traceback.format_exc()} if problem.status == 500 else {}
        )


def _listen(connection: socket.socket, calls: queue.SimpleQueue[tuple[dict[str, Any], Orders]]) -> None:
    """An order is for the latest call."""
    orders = Orders()
    try:
        for message in map(json.loads, connection.makefile("rb")):
            if "call" in message:
                calls.put((message, orders := Orders()))
            else:
                getattr(orders, message["order"]).set()
    finally:
        os._exit(0)
