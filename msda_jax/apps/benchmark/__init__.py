"""`msda benchmark`: our methods beside simple peers."""
