"""From scores to decisions. A policy judges; it never acts."""
