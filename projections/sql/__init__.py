"""The SQL database, on SQLite or PostgreSQL. Start with `tables`, which lists what it holds.

It holds the projections, which can be rebuilt from the journal, and the `store`, which cannot.

    database, postgres   connecting, transactions and errors
    changes, rows        writing steps to the projections
    position             which step the projections have reached
    history, reports     reading the projections
    migrations, salvage  upgrading the tables, and replacing a damaged SQLite file
"""
