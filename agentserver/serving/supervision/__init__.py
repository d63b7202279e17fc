"""A worker's processes: the supervisor, which loads no graph, and those that execute runs."""
