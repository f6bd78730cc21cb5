"""What happened in live sweeps, kept in the state folder. It holds no text of any run."""
