"""The JSON Schemas of Python tools."""

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema


class ToolSchema(GenerateJsonSchema):
    """pydantic's schemas, with decimal text marked so that the compiler can order it by value."""

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        described = super().decimal_schema(schema)
        described.get("anyOf", [described])[-1]["format"] = "decimal"
        return described
