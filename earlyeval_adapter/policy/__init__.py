"""From chances and costs to decisions. A policy judges, and never acts."""
