"""The server's TLS certificate and the sites' keys."""

import datetime
import ipaddress
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from msda_jax.core.errors import InputError

CERTIFICATE = "server.crt"
SERVER_KEY = "server.pem"
_VALID_DAYS = 365
_PEM = serialization.Encoding.PEM
_PLAIN = serialization.NoEncryption()


def make_site_key(folder: Path, name: str) -> list[Path]:
    key = ec.generate_private_key(ec.SECP384R1())
    public = key.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    private = key.private_bytes(_PEM, serialization.PrivateFormat.OpenSSH, _PLAIN)
    return _write_new({folder / f"{name}.key": private, folder / f"{name}.pub": public})


def make_certificate(folder: Path, hosts: Sequence[str]) -> list[Path]:
    """Makes a self-signed certificate, which sites trust by being given a copy."""
    key = ec.generate_private_key(ec.SECP384R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "msda server")])
    start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
    end = start + datetime.timedelta(days=_VALID_DAYS)
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), start, end
        )
        .add_extension(x509.SubjectAlternativeName(map(_host_name, hosts)), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, _PLAIN)
    return _write_new(
        {folder / SERVER_KEY: private, folder / CERTIFICATE: certificate.public_bytes(_PEM)}
    )


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _write_new(files: Mapping[Path, bytes]) -> list[Path]:
    for path in files:
        if path.exists():
            raise InputError(f"{path}: exists already, and a key is never overwritten.")
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
    return list(files)


def load_private_key(path: Path) -> ec.EllipticCurvePrivateKey:
    try:
        key = serialization.load_ssh_private_key(path.read_bytes(), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{path}: not a site's private key. Make one with msda keygen --site.")
    return key


def load_site_keys(folder: Path) -> dict[str, ec.EllipticCurvePublicKey]:
    """Returns the sites that may join. Each is named after its .pub file."""
    keys: dict[str, ec.EllipticCurvePublicKey] = {}
    for path in sorted(folder.glob("*.pub")):
        try:
            key = serialization.load_ssh_public_key(path.read_bytes())
        except ValueError:
            key = None
        if not isinstance(key, ec.EllipticCurvePublicKey) or key in keys.values():
            raise InputError(f"{path}: not a public key of one site's own from msda keygen --site.")
        keys[path.stem] = key
    if not keys or not all((folder / name).is_file() for name in (CERTIFICATE, SERVER_KEY)):
        raise InputError(f"{folder}: needs {CERTIFICATE}, {SERVER_KEY} and each site's .pub file.")
    return keys
