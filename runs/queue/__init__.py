"""Who goes next: priorities, fairness between groups, limits, and runs that wait for runs."""
