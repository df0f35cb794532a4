"""The routes about jobs. Start reading at `submissions.py`, which turns a request into a job.

`listing.py` reads jobs, `controls.py` changes them, and `output.py` reads their output. `views.py`
builds the JSON that all of them return.
"""
