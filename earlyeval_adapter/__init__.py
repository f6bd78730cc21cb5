"""Stop agent evaluation runs once their result is plain."""
