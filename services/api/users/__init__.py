"""The routes about people and their tokens. What a token may do is decided in `auth/`."""
