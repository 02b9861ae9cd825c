"""Tools for the authors of specs: dry runs, evaluation, replay, graphs, schemas, import and the prose compiler."""
