"""What signals teach about each model."""
