"""Named secrets: the `routes` that set them, and what a job gets of them in `for_jobs`."""
