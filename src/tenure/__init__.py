"""Tenure: a GPU cluster scheduler with budgets of GPU time."""
