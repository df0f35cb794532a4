"""Signing in at the site's OpenID Connect provider. It ends with an ordinary token of Tenure's.

So no request, and no job, waits for the provider.

- `provider.py` speaks the protocol, and verifies what the provider says.
- `claims.py` turns that into a person, with an account, budgets and roles.
- `directory.py` signs people in, and asks every so often whether each is still there.
- `routes.py` offers that to the command line. The dashboard's routes are in `pages/public.py`.
"""
