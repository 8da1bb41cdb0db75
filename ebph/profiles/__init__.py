"""Profiles: learning each program's system calls, saving them, and reporting anomalies."""
