"""Latency and throughput, ours beside the peers."""
