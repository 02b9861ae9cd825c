"""Tools for authors: dry runs, evaluation, graphs, schemas and imports."""
