"""The Python client of the HTTP API, plain and async."""
