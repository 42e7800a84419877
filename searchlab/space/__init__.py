"""Space files: the schema, the loader, validation and the configurations that they define."""
