"""From features to scores: the two recipes, and the file that holds a trained model."""
