"""Recognize a file that may hold a credential, by its name, its permissions or its content."""

import re
import stat
from collections.abc import Sequence
from pathlib import Path

SECRET_WORD = r"(?:secret|passw(?:or)?d|passphrase|credential|(?:api|access|account|private)[_ -]?key|token|pwd)"
CREDENTIAL_NAME = re.compile(
    rf"(?<![a-z])({SECRET_WORD}|secrets|passwords|credentials|creds?|auth|cookies?|key|netrc|kubeconfig)(?![a-z])"
    r"|\.(env|pem|p12|pfx|jks|keytab|ppk)$|(^|/)(\.|id_(rsa|dsa|ecdsa|ed25519))",
    re.IGNORECASE,
)
TOKENIZER_SETTING = re.compile(rb"(bos|eos|unk|pad|sep|cls|mask|special)_token")
CONTENT_PATTERNS = (
    r"-----BEGIN [A-Z ]*PRIVATE KEY",
    r"://[^\s/:@]*:[^\s/@]+@",  # a URL with a password
    r"[?&](sig|signature|x-amz-signature|key)=[\w%-]{16}",  # a signed URL
    r"\b(?-i:(AKIA|ASIA)[A-Z0-9]{16}|(hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[bpa]-|AIza|eyJ)[\w-]{20})",
    r"\b(bearer|basic) (?=[a-z]{0,99}[\d+/=])[\w+/=.-]{16}",
    rf"""{SECRET_WORD}(_?key)?["']?\s?[:=]\s?["'][^"'\s]""",  # A vocabulary maps "password" to a number instead.
    rf"(^[ \t]*(export |<)?[\w.-]{{0,60}}|[;&?]){SECRET_WORD}(_?key)? *[:=>] *(?!null|none|true|false)\S",
    r"""\b(key|auth|pass)["']?\s?[:=]\s?["']?(?=[a-z_-]{0,99}\d)[\w+/-]{16}""",
    r"\A\s*(?=\S*\d)(?=\S*[a-z])[\w+/=.:~-]{16,}\s*\Z",  # nothing but a key
    r"^machine\s+\S+\s+login\s",  # the netrc format
)


def explain_credential(root: Path, name: str, code_paths: Sequence[Path]) -> str | None:
    """Return why the file `name` under `root` may be a credential, or None if there is no sign of one."""
    path = root / name
    if CREDENTIAL_NAME.search(name):
        return "its name suggests one"
    if not path.resolve().is_relative_to(root.resolve()) and "/." in str(path.resolve()):
        return "it links to a hidden file"
    # Under a strict umask every file is private, so the code's own permissions are the reference.
    code_bits = min(map(_get_read_bits, filter(Path.exists, code_paths)), default=0)
    if any(code_bits & ~_get_read_bits(root / part) for part in (Path(name), *Path(name).parents[:-1])):
        return "fewer users can read it than can read the code"
    content = TOKENIZER_SETTING.sub(b"", path.read_bytes().replace(b"\0", b""))  # UTF-16 has a NUL in each letter.
    if any(re.search(pattern.encode(), content, re.IGNORECASE | re.MULTILINE) for pattern in CONTENT_PATTERNS):
        return "its content resembles one"
    return None


def _get_read_bits(path: Path) -> int:
    return path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)
