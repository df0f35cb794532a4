"""Summaries for people: words, tables and plots, for the terminal and for report.html."""
