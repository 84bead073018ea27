"""`python -m filbert` is the command line."""

from filbert.cli import main

main()
