"""The routes, a module for each kind of thing. Each route names the right that it needs."""
