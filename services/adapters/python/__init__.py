"""Runs Python functions as tools, and converts between their typed values and JSON.

Theory of operation

A workflow and its journal hold only JSON, while a tool takes and returns annotated Python values. Two rules govern the
conversion. A tool receives exactly the arguments that policy checked and a person approved. A stored value reads back
as the same value, and has the same hash in every process. pydantic alone meets neither rule: it coerces input, ignores
unknown keys, masks secrets and writes sets in any order. This package therefore walks pydantic's core schema, the tree
of nodes that describes a type (`types`), and corrects pydantic where needed.

When a tool is loaded:
    `importing` imports its file, `functions` reads its signature, and `schemas` derives its JSON Schemas.

Arguments go from JSON to Python:
    1. `adapter` checks the JSON against the schema.
    2. `matching.Reader` pairs each part of the JSON with its type, which gives a tree of `Part`s.
    3. `defaults` writes the missing defaults into the JSON, and `previews` shows what validators will change.
    4. pydantic builds the Python values from the `Part`s, and `functions` calls the tool.

Results go from Python to JSON:
    1. `results` validates the returned value against the return annotation.
    2. `storing.Writer` serializes it, with the forms in `scalars` for bytes, times and dictionary keys.
    3. If a rollback will take the receipt, `results` reads it back, and `equality` checks that nothing changed.

Throughout, a "written" value is the JSON that a spec or the journal holds, a "given" value is the input prepared for
pydantic, and a "stored" value is the JSON made from a Python value.
"""
