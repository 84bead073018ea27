"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import atexit
import gc
import io
import sys

from filbert.cli import evaluation
from filbert.cli.commands import app
from filbert.core.errors import FilbertError

app.add_typer(evaluation.app)


def main() -> None:
    atexit.register(gc.freeze)  # Python's last collections would take a seventh of a short command's time
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for labels that the terminal cannot show
    try:
        app()
    except FilbertError as error:
        sys.exit(f"Error: {error}")
