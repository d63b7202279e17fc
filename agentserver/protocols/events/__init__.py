"""The thread-centred protocol: commands go in, and numbered events come out."""
