"""Adapters that call language models."""
