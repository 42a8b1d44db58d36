"""Streamer beside its peers, on real servers. docs/benchmarks.md describes the method."""
