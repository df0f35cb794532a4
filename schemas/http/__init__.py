"""The JSON bodies of the HTTP API, by subject. `protocol.py` has what all requests share.

Unlike in the journal, durations here are in seconds, and times are Unix times in seconds. Bytes are
in base64. A type whose name ends in `Request` is sent to the API, and one in `View` comes back.
"""
