"""From steps to numbers, a step at a time, by the same code live and in training."""
