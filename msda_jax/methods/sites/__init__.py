"""What a source does at home, for every method that adapts source models to a target."""
