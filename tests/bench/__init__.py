"""Measures Runnel beside native logical replication. `make bench` runs it; `--help` lists its options.

Both tools get the same two servers and the same data, and only one works at a time. They take turns, and
swap places from run to run. A run counts only if its target then equals the source.
"""
