"""`fleet init`: a folder with the servers' configuration, and credentials for each host."""

import ipaddress
import json
import os
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
import nkeys
from msgspec import Struct

from ebph._durable import flush
from ebph._errors import BadInput, Failure
from ebph.fleet import credentials, streams
from ebph.fleet.credentials import issue, new_seed, public_key_of
from ebph.fleet.settings import ServerAddress

VERSION = 1
_ROUTE_PORT_OFFSET = 2000  # as from 4222 to 6222
_VALID_DAYS = 7305
_UNLIMITED = {"subs": -1, "data": -1, "payload": -1}
_ACCOUNT_LIMITS = {**_UNLIMITED, "imports": -1, "exports": -1, "conn": -1, "wildcards": True}
_JETSTREAM_LIMITS = {"mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1}


class _FleetKeys(Struct):
    """What a later run needs to add to the folder. `revoked` has each user's key, and when."""

    version: int
    operator: str
    account: str
    system: str
    servers: list[ServerAddress]
    revoked: dict[str, int]


class Provisioned(Struct):
    """What `fleet init` has written. `hosts` has the file of each host that it was given."""

    servers: dict[str, str]  # by URL, the configuration
    hosts: dict[str, str]
    administrator: str
    revoked: list[str]
    is_new: bool


def _write(path: Path, text: str) -> None:
    """Replaces the file in one step. Only its folder's owner can read it."""
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    with open(
        draft, "x", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o600)
    ) as file:
        file.write(text)
        if not os.geteuid():
            os.fchown(file.fileno(), *path.parent.stat()[4:6])
    flush(draft)
    draft.replace(path)


def _new_certificate(name: str, *options: object) -> tuple[str, str]:
    """Returns a key and its certificate."""
    command = ["openssl", "req", "-x509", "-config", os.devnull, "-noenc", "-keyout", "-"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={name}"]
    command += ["-days", str(_VALID_DAYS), "-addext", "subjectKeyIdentifier=hash"]
    done = subprocess.run(
        [*command, *map(str, options)], capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise Failure(f"openssl cannot make a certificate: {done.stderr.strip()[-500:]}")
    certificate = credentials.certificates_in(done.stdout)
    return done.stdout.replace(certificate, ""), certificate


def _extensions(*texts: str) -> list[str]:
    return [word for text in texts for word in ("-addext", text)]


def _alternative_name(host: str) -> str:
    try:
        return f"IP:{ipaddress.ip_address(host)}"
    except ValueError:
        return f"DNS:{host}"


def _folder_name(server: ServerAddress) -> str:
    return f"{server.host}-{server.port}".replace(":", "_")


class FleetFolder:
    """The folder. A second run keeps the keys, and so adds to what the first wrote."""

    def __init__(self, path: Path, servers: Sequence[ServerAddress]) -> None:
        self._path = path = path.absolute()
        self._authority, self._authority_key = path / "keys/ca.pem", path / "keys/ca.key"
        if not str(path).isprintable() or not str(path).isascii():
            raise BadInput("the folder's path must be printable ASCII, for the server to read it")
        if not shutil.which("openssl"):
            raise Failure("openssl is missing; install it, so that certificates can be made")
        self._keys = self._load() or _FleetKeys(
            VERSION,
            new_seed(nkeys.PREFIX_BYTE_OPERATOR),
            account=new_seed(nkeys.PREFIX_BYTE_ACCOUNT),
            system=new_seed(nkeys.PREFIX_BYTE_ACCOUNT),
            servers=[ServerAddress("127.0.0.1")],
            revoked={},
        )
        given = [server._replace(is_tls=True) for server in servers]
        self._keys.servers = list(dict.fromkeys(given)) or self._keys.servers
        if len(self._keys.servers) == 2:
            raise BadInput("two servers cannot outvote each other; give one, or three or more")
        if len(given) > 1 and max(each.port for each in given) + _ROUTE_PORT_OFFSET > 65535:
            raise BadInput(f"a server also needs the port {_ROUTE_PORT_OFFSET} above its own")

    def _load(self) -> _FleetKeys | None:
        file = self._path / "keys/keys.json"
        if not file.exists():
            return None
        try:
            keys = msgspec.json.decode(credentials.read_text(file), type=_FleetKeys)
            for seed in (keys.operator, keys.account, keys.system):
                public_key_of(seed)
        except (ValueError, IndexError, nkeys.NkeysError) as error:
            raise BadInput(f"{file} is damaged: {error}") from error
        if keys.version > VERSION:
            raise BadInput(f"{file} is of version {keys.version}, from a newer ebpH")
        return keys

    def provision(self, hosts: Sequence[str], revoked: Sequence[str]) -> Provisioned:
        """Revokes credentials, and then makes those that are missing, also for a revoked host."""
        files = {name: self._path / f"hosts/{name}.creds" for name in (*hosts, *revoked)}
        is_new = not self._authority.exists()
        if unknown := [name for name in revoked if not files[name].exists()]:
            raise BadInput(f"{self._path} has no credential of {unknown[0]} to revoke")
        keys = [credentials.read_credentials(files[name]).public_key for name in revoked]
        self._keys.revoked |= dict.fromkeys(keys, int(time.time()))
        for name, mode in (("", 0o755), ("servers", 0o755), ("keys", 0o700), ("hosts", 0o700)):
            (self._path / name).mkdir(mode, parents=True, exist_ok=True)
        if is_new:
            usage = ("basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign")
            key, certificate = _new_certificate("ebpH fleet", *_extensions(*usage))
            _write(self._authority_key, key)
            _write(self._authority, certificate)
        _write(self._path / "keys/keys.json", msgspec.json.encode(self._keys).decode())
        configurations = {str(each): str(self._configure(each)) for each in self._keys.servers}
        for name in revoked:
            files[name].unlink(missing_ok=True)
        for name in hosts:
            self._add_user(files[name], name, streams.host_permissions(name))
        self._add_user(administrator := self._path / "admin.creds", "administrator", {})
        written = {name: str(files[name]) for name in hosts}
        return Provisioned(configurations, written, str(administrator), list(revoked), is_new)

    def _add_user(self, file: Path, name: str, permissions: dict[str, object]) -> None:
        if not file.exists():
            seed = new_seed(nkeys.PREFIX_BYTE_USER)
            jwt = issue(self._keys.account, seed, name, type="user", **_UNLIMITED, **permissions)
            _write(file, credentials.as_file(jwt, seed, self._authority.read_text()))

    def _configure(self, server: ServerAddress) -> Path:
        folder = self._path / "servers" / _folder_name(server)
        folder.mkdir(0o700, exist_ok=True)
        if not (folder / "cert.pem").exists():
            extensions = _extensions(
                f"subjectAltName={_alternative_name(server.host)}",
                "extendedKeyUsage=serverAuth,clientAuth",
                "authorityKeyIdentifier=keyid",
                "basicConstraints=critical,CA:FALSE",
            )
            signer = ("-CA", self._authority, "-CAkey", self._authority_key)
            key, certificate = _new_certificate("ebpH fleet server", *signer, *extensions)
            _write(folder / "key.pem", key)
            _write(folder / "cert.pem", certificate)
        _write(folder / "ca.pem", self._authority.read_text())
        _write(file := folder / "nats-server.conf", self._configuration(server, folder))
        return file

    def _configuration(self, server: ServerAddress, folder: Path) -> str:
        keys, system = self._keys, public_key_of(self._keys.system)
        accounts = {
            system: issue(
                keys.operator, keys.system, "SYS", type="account", limits=_ACCOUNT_LIMITS
            ),
            public_key_of(keys.account): issue(
                keys.operator,
                keys.account,
                "ebpH",
                type="account",
                limits=_ACCOUNT_LIMITS | _JETSTREAM_LIMITS,
                revocations=keys.revoked,
            ),
        }
        tls = {"cert_file": str(folder / "cert.pem"), "key_file": str(folder / "key.pem")}
        host = server.host if server.is_loopback else "0.0.0.0"
        settings: dict[str, object] = {
            "server_name": _folder_name(server).replace(".", "_"),
            "host": host,
            "port": server.port,
            "tls": tls,
            "jetstream": {"store_dir": str(folder / "data")},
            "operator": self._operator(),
            "system_account": system,
            "resolver": "MEMORY",
            "resolver_preload": accounts,
        }
        if len(keys.servers) > 1:
            routes = (each._replace(port=each.port + _ROUTE_PORT_OFFSET) for each in keys.servers)
            settings["cluster"] = {
                "name": "ebph",
                "host": host,
                "port": server.port + _ROUTE_PORT_OFFSET,
                "no_advertise": True,
                # Only a server has a certificate, so no host can pass for one.
                "tls": tls | {"ca_file": str(folder / "ca.pem")},
                "routes": [f"nats-route://{each.endpoint}" for each in routes],
            }
        return "".join(f"{key}: {json.dumps(value, indent=2)}\n" for key, value in settings.items())

    def _operator(self) -> str:
        """Returns the same JWT each time, since a server cannot reload with another."""
        file, keys = self._path / "keys/operator.jwt", self._keys
        if not file.exists():
            _write(file, issue(keys.operator, keys.operator, "ebpH", type="operator"))
        return file.read_text()
