"""The commands that manage budgets and people: `budgets`, `budget`, `people`, `apply`, `seed`."""
