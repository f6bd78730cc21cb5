"""Saved sweeps played through a model and a policy, as if they ran now."""
