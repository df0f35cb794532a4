"""The Avro form of the types: how it is derived, and the schemas as published."""
