"""ebpH's commands, a module or folder for each, and the parsing and rendering that they share."""
