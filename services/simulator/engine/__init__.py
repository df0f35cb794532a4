"""Simulates everything around the core: users, hosts, repairs and providers.

Start reading at `simulation.py`. It takes what is due from `event_queue.py`, gives it to the core,
and queues what the core's decisions lead to. `hosts.py` models repairs and providers, `saving.py`
says what the core learns of checkpoints and dumps, and `stalls.py` notices when the jobs that are
left can never finish.
"""
