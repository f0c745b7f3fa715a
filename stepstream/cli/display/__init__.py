"""What the commands print, for a terminal and for a pipe."""
