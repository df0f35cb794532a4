"""Everything that is derived from the journal. It is private: programs import from `tenure`.

state/       the cluster's present state, and how each decision changes it. Start here
fair_share/  what each budget has used and was due, as part of that state
replica      a state that follows the journal, and restarts from `snapshots`
runs         each run from start to end, which the state forgets
accounting/  the metrics, and what is recorded of each step for reports
sql/         the tables that keep the past, and the store
processors/  the services that keep those tables, and the topic of budgets, up to date
"""
