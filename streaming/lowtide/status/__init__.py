"""How a study is running: its progress, problems, processes, refusals and missing data."""
