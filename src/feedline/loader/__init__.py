"""How the rows are served."""
