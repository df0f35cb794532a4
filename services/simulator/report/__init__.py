"""Shows summaries as sentences, tables and plots, in the terminal and in report.html."""
