"""Calls: one read, effect or named workflow that an outside agent asks for, each as an ordinary run."""
