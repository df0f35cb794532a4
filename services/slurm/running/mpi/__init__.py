"""Lets a step's tasks find one another as the ranks of an MPI program.

    service    what a host's tasks are told, and the loopback ports that they connect to
    folder     where Open MPI keeps its shared memory
    world      the step's ranks, and what the servers ask of the other hosts
    pmi        PMI-1 and PMI-2, which MPICH and its relatives speak
    pmix       PMIx, which Open MPI speaks. libpmix does the work

Nobody can tell from a command which library it will load, so every step offers both. Each server
starts when a task first connects, and so costs nothing in a step that has no use for it.
"""
