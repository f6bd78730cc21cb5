"""What a sweep's records say: score, savings and evidence. Live and replayed sweeps share it."""
