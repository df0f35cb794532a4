"""The store: tables whose rows are not in the journal. A rebuild keeps them, and a backup has them.

There is a module for each kind of data: tokens, keys, secrets, environments, notifications, output,
files, shells and usage. `backup` copies all of them, and trims them to match a restored journal.
"""
