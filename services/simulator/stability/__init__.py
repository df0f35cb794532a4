"""The stability study: which policies starve a width of job, in one queue of 64 GPUs.

A *cell* is one mix of widths at one load (`cell.py`). Start reading at `survey` in `study.py`. It
runs each cell on several seeds (`cell_runs.py`), on a fast model or on the real core.
"""
