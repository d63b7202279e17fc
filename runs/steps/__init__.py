"""What each run did and what it cost: its steps, its error and its usage."""
