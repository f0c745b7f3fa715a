"""What the rows for the command line and HTTP run in other processes."""
