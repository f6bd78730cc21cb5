"""Runs as they happen: a Monitor opens Sweeps, and a Sweep starts Watches, here or on a server."""
