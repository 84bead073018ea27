"""Running a generator in a process of its own, so that a crash or a slow run costs only that run."""

import multiprocessing
import time
import warnings


def _relay(connection, generator, arguments):
    warnings.simplefilter("ignore")
    try:
        for item in generator(*arguments):
            connection.send(item)
    except Exception as error:
        connection.send({"stopped": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"})


def updates(generator, *arguments, seconds, preload=()):
    """The dictionaries that the generator yields in time. If it does not finish, a last one says why it `stopped`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(list(preload))
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_relay, args=(sender, generator, arguments))
    process.start()
    sender.close()
    deadline = time.monotonic() + seconds
    try:
        while receiver.poll(max(0, deadline - time.monotonic())):
            yield receiver.recv()
        yield {"stopped": f"cut off at {seconds:g} s"}
    except EOFError:
        process.join()
        if process.exitcode:
            yield {"stopped": f"crashed with status {process.exitcode}"}
    finally:
        process.kill()
        process.join()
