"""One module for each subcommand of `stepstream`."""
