"""The HTTP API. It turns writes into events, and answers reads from its own replica and from SQL.

  request -> transport.py -> request.py (the guard) -> a route -> replica/

A write sends an event to the log and waits for the step that decides it. A read takes the present
from the API's own fold of the journal, and the past from SQL. The API never changes the state
itself, so any number of them can run side by side.

- `server.py` starts the service, and `app.py` gathers its routes.
- `jobs/`, `budgets/`, `hosts/`, `users/`, `exec/`, `monitoring/` and `pages/` hold the routes, each
  beside the views that it returns. A route's docstring is its entry in /openapi.json.
- `backend.py` holds what the routes share: `replica/`, `auth/`, `limits.py` and the store.
"""
