"""The options of a job, each declared once. Start reading at `declarations.py`.

A value passes through these forms, as its kind in `kinds.py` converts it:

    a flag, or a job file's key   "2h"                      services/cli/commands/jobs/job_flags.py
        | from_text
    the client's keyword          7200, "2h", a timedelta   services/client/submission.py
        | from_python
    the API's field               7200.0                    schemas/http/job_options.py
        | to_stored, which checks it
    a field of `JobRequest`       7200000                   services/api/jobs/requests.py

Each of those files loops over `OPTIONS`, and so does the reader of trace.csv. CONTRIBUTING.md says
how to add an option.
"""
