"""NATS credentials files: a user's JWT, its key, and here also the servers' authority."""

import base64
import hashlib
import json
import re
import secrets
import time
from pathlib import Path
from typing import NamedTuple

import msgspec
import nkeys
from msgspec import Struct

from ebph import _lookups
from ebph._errors import BadInput, explain_os_error

_LARGEST_FILE = 1 << 20
_JWT = re.compile(r"BEGIN NATS USER JWT-+\s+([\w-]+\.([\w-]+)\.[\w-]+)", re.ASCII)
_SEED = re.compile(r"BEGIN USER NKEY SEED-+\s+(SU[A-Z2-7]{56})\s")
_CERTIFICATE = re.compile(
    r"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----", re.ASCII
)
_OWN_HEARTBEAT = re.compile(r"ebph\.hosts\.([\w~-]+)")


class _Allowed(Struct):
    """The subjects of one permission."""

    allow: list[str] = []


class _Permissions(Struct):
    """What a user may do."""

    pub: _Allowed = msgspec.field(default_factory=_Allowed)


class _Claims(Struct):
    """The parts of a user's JWT that are read here. It is the server that verifies it."""

    sub: str
    nats: _Permissions


class Credentials(NamedTuple):
    """A credentials file. `host` is the one name that it may write under, or None for any."""

    jwt: str
    seed: str
    public_key: str
    host: str | None
    authority: str  # certificates in PEM, if it has any

    def sign(self, nonce: str) -> bytes:
        return base64.b64encode(nkeys.from_seed(self.seed.encode()).sign(nonce.encode()))


def read_text(path: Path) -> str:
    try:
        _lookups.require_answer(path)
        if path.exists() and not path.is_file():
            raise BadInput(f"{path} is not a file")
        with path.open(encoding="utf-8", errors="replace") as file:
            text = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise BadInput(f"cannot read {explain_os_error(error)}") from error
    if len(text) > _LARGEST_FILE:
        raise BadInput(f"{path} is over {_LARGEST_FILE >> 20} MiB")
    return text


def certificates_in(text: str) -> str:
    found = "\n".join(_CERTIFICATE.findall(text))
    return "".join(f"{line.strip()}\n" for line in found.splitlines() if line.strip())


def read_credentials(path: Path) -> Credentials:
    text = read_text(path)
    jwt, seed = _JWT.search(text), _SEED.search(text)
    try:
        if not jwt or not seed:
            raise ValueError("it lacks a user's JWT or seed")
        claims = msgspec.json.decode(base64.urlsafe_b64decode(f"{jwt[2]}=="), type=_Claims)
        if public_key_of(seed[1]) != claims.sub:
            raise ValueError("its seed is not that of its JWT")
    except (ValueError, nkeys.NkeysError) as error:
        raise BadInput(f"{path} is not a NATS credentials file: {error}") from error
    own = filter(None, map(_OWN_HEARTBEAT.fullmatch, claims.nats.pub.allow))
    host = next((each[1].replace("~", ".") for each in own), None)
    return Credentials(jwt[1], seed[1], claims.sub, host, certificates_in(text))


def new_seed(role: int) -> str:
    return str(nkeys.encode_seed(secrets.token_bytes(32), role).decode())


def public_key_of(seed: str) -> str:
    return str(nkeys.from_seed(seed.encode()).public_key.decode())


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def issue(issuer_seed: str, seed: str, name: str, **claims: object) -> str:
    """Returns a JWT, signed by the issuer, about the operator, account or user with this seed."""
    body = {
        "iat": int(time.time()),
        "iss": public_key_of(issuer_seed),
        "name": name,
        "sub": public_key_of(seed),
        "nats": {**claims, "version": 2},
    }
    body["jti"] = hashlib.sha256(json.dumps(body).encode()).hexdigest()
    parts = ({"typ": "JWT", "alg": "ed25519-nkey"}, body)
    signed = ".".join(_encoded(msgspec.json.encode(part)) for part in parts)
    return f"{signed}.{_encoded(nkeys.from_seed(issuer_seed.encode()).sign(signed.encode()))}"


def as_file(jwt: str, seed: str, authority: str) -> str:
    """Returns a credentials file that other NATS clients read too."""
    return (
        f"-----BEGIN NATS USER JWT-----\n{jwt}\n------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n\n{authority}"
    )
