"""How a client gets into a run: by its door, where an usher is forked for each line."""
