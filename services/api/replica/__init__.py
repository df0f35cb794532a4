"""How an API reads and writes the cluster's state. Start reading at `follower.py`.

  write_path -> event -> decision service -> journal -+-> follower (the present) -+-> lookup
                                                      +-> SQL (the past) ---------+

The follower wakes waiting requests through `notifier.py`. `late_output.py` indexes the runs whose
output is incomplete, and `point_in_time.py` folds the journal again up to a past moment.
"""
