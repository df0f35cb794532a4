"""The options of a job, each declared once. Start reading at `declarations.py`.

    a flag, a job file's key    "2h"                     services/cli
        | from_text
    the client's keyword        7200, "2h", a timedelta  services/client/submission.py
        | from_python
    the API's field             7200.0                   schemas/http/jobs.py
        | to_stored, which checks it
    a field of `JobRequest`     7200000                  services/api/jobs/requests.py

Each of those places loops over `OPTIONS`, and so do the job's view, `tenure job` and the reader
of trace.csv. `kinds.py` has the conversions. CONTRIBUTING.md says how to add an option.
"""
