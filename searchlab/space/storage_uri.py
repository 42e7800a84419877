"""Validate the `storage` key of a space."""

import re
from pathlib import Path
from urllib.parse import parse_qsl

S3_OPTIONS = ("region", "endpoint_override", "scheme")


def validate_storage_uri(text: str) -> str:
    """Return an absolute path or an s3:// URI. No error message repeats `text`, which may contain a secret."""
    scheme, separator, location = text.strip().partition("://")
    if not separator:
        if scheme.lower().startswith("s3:"):
            raise ValueError("write an S3 URI as s3://BUCKET/PREFIX, with two slashes.")
        return str(Path(scheme).expanduser().resolve())
    if scheme.lower() != "s3":
        raise ValueError("give a plain path that every node mounts, or s3://BUCKET/PREFIX.")
    if re.match(r"[^/]*@|.*:.*@", location):
        raise ValueError(
            "the URI must not contain credentials, because it is stored with the sweep. "
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY on every node instead."
        )
    if any(name not in S3_OPTIONS for name, _ in parse_qsl(location.partition("?")[2], keep_blank_values=True)):
        raise ValueError(f"after the ? of an S3 URI, only {', '.join(S3_OPTIONS)} may be set.")
    if not re.match(r"[\w.-]+([/?]|$)", location):
        raise ValueError("write s3://BUCKET/PREFIX. For a server other than Amazon's, set AWS_ENDPOINT_URL.")
    return f"s3://{location}"
