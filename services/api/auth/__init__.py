"""Who the caller is, and what they may do. The guard in `request.py` applies both to every request.

- `authentication.py` finds the token behind a request's secret.
- `credentials.py` has the two secrets that stand in for a token: a run's, and a browser's.
- `token_history.py` copies changes to tokens into the journal, and saves when each was used.
- `roles.py` says what each role may do, and to whose jobs.
- `subtree_scope.py` says which changes a manager may make to budgets.
"""
