"""The types that Tenure sends and stores. Private: programs import from `tenure`.

Start with `events.py`, which go into the scheduler, and `decisions/`, which come out. A `steps.py`
record holds one batch of both. They are made of the types in `jobs.py`, `hosts.py` and `config/`.

causes/         why a decision was made: who, the numbers, and the words made from them
options/        each option of a job, declared once for every front end
avro/           how events and steps are encoded in the log
http/           the bodies of the API's requests and responses
assignment.py   what an agent is told to run
system/         reading and writing files, and other plumbing for the operating system
"""
