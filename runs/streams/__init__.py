"""The API's side of a run: following its events and waiting for its end."""
