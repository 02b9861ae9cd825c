"""The trial of `interlock migrate`: a released journal is moved to a cluster, with the command killed twice."""
