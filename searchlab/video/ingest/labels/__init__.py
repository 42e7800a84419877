"""Label files: `files` reads them as `Annotations`, `classes` names their values, and `alignment` maps them to rows."""
