"""Watching runs as they happen: a Monitor opens Sweeps, and a Sweep starts Watches."""
