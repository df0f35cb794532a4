"""Where a job could run. Every start, reservation and explanation goes through this one search.

filters     which hosts could ever run it, by their labels, models, memory and devices
layouts     how it could be laid out on those: on one host, or as a gang on several
  role_packing  whether all of a job's roles fit on those at once
search      which of them to ask now, from the pool's indexes, and whose offer is best
fitting     what one host offers: which GPUs, by when, and at what cost
  amounts     the same for parts of GPUs, CPUs, memory and devices
  victims     the cheapest set of runs to preempt
  headroom    the GPUs that are kept free for the debug lane
gangs       the best set of hosts for a gang
roles       the search for each of a job's roles in turn
topology    the best-connected GPUs of a host, and the fewest racks
ports       the ports of a run that has been placed
offers      the types that all of these share
"""
