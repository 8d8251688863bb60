"""From `--tls-ca`, `--tls-cert` and `--tls-key` to Temporal's TLS settings."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from actorgraph._cli.errors import CommandError

# option: (Temporal's name for it, the label of the PEM block that it must hold)
_FILES = {
    "tls_ca": ("server_root_ca_cert", "CERTIFICATE"),
    "tls_cert": ("client_cert", "CERTIFICATE"),
    "tls_key": ("client_private_key", "PRIVATE KEY"),
}


def with_tls(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with the files among them read into `tls`."""
    from temporalio.service import TLSConfig

    if ("tls_cert" in options) != ("tls_key" in options):
        raise CommandError("A client certificate needs both --tls-cert and --tls-key. They may name the same file.")
    files: dict[str, Any] = {_FILES[name][0]: _read(name, path) for name, path in options.items() if name in _FILES}
    others = {name: value for name, value in options.items() if name not in _FILES}
    return {**others, "tls": TLSConfig(**files)} if files else others


def _read(name: str, path: str) -> bytes:
    """Temporal would report any of these faults only as a failed connection."""
    option, label = f"--{name.replace('_', '-')}", _FILES[name][1]
    try:
        data = Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise CommandError(f"{option}: Cannot read {path}: {error.strerror}.") from None
    if name == "tls_key" and re.search(rb"BEGIN ENCRYPTED |Proc-Type: 4,ENCRYPTED", data):
        raise CommandError(f"{option}: The key in {path} has a passphrase. Take it off with `openssl pkey`.")
    if not re.search(rb"-----BEGIN (\w+ )?%b-----" % label.encode(), data):
        raise CommandError(f"{option}: {path} holds no {label.lower()}. Give a PEM file, with a line BEGIN {label}.")
    return data
