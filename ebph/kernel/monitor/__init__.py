"""The programs that watch system calls, and their maps."""
