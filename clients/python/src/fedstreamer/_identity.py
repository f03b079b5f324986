"""Finds the client that a gateway takes a credential for. Only the gateway can verify it."""

import base64
import json
from pathlib import Path

from cryptography import x509

from ._http import File


def subject(token: str) -> str | None:
    try:
        name = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["sub"]
    except (LookupError, TypeError, ValueError):
        return None
    return name if isinstance(name, str) else None


def common_name(cert_file: File) -> str | None:
    leaf = x509.load_pem_x509_certificates(Path(cert_file).read_bytes())[0]
    names = leaf.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return str(names[-1].value) if names else None
