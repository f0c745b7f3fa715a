"""`python -m stepstream.cli`."""

from stepstream.cli import main

main()
