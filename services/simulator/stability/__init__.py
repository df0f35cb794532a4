"""The stability study: one queue of 64 GPUs, under each mix of widths and each load."""
