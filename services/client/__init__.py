"""The Python client of the HTTP API. Start reading at `client.py`.

    Client, AsyncClient   client.py      the public classes
    each call             calls/         builds a request; written once, as a coroutine
    BaseClient._ask       base.py        retries, and turns the response into a value or an error
    one round trip        transport.py   http.client, or aiohttp in async_transport.py

`blocking.py` explains how `Client` runs coroutines with no event loop. `endpoint.py` finds the API
and the token, and `entering.py`, `exec_client.py` and `exec/` reach into running jobs.
"""
