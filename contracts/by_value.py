"""Conditions outside a spec, such as a policy rule's, that compare decimals and times by value."""

from collections.abc import Mapping

from interlock.contracts.values import Json


def by_value(condition: str, schemas: Mapping[str, Json]) -> str:
    """The condition for `expressions.holds`, given the schemas of the names that it reads."""
    return condition
