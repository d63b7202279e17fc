"""What can be imported from. Nothing here writes anywhere."""
