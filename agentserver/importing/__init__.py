"""`agentserver import`: bringing the data of another server or saver here."""
