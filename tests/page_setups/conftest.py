collect_ignore_glob = ["*.py"]  # scripts, which a search for doctests would run
