"""The subcommands of `stepstream workflow`."""
