"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import io
import sys

from filbert.cli import evaluation
from filbert.cli.commands import app
from filbert.core.errors import FilbertError

app.add_typer(evaluation.app)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for labels that the terminal cannot show
    try:
        app()
    except FilbertError as error:
        sys.exit(f"Error: {error}")
