"""The named policies, one TOML file each."""
