"""Private: argument parsing and rendering, one module a command."""
