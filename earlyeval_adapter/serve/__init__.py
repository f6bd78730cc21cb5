"""Watching runs over HTTP, for agents that cannot load this package or reach its ledger."""
