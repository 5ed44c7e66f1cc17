"""Ed25519 keys for seals, as PEM files."""

import os
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from signalbox.core.chain import Signer
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.records import Seal, sealed_message


def generate(path: Path) -> Path:
    """Write a private key that only its owner can read, and return the path of the public key. Neither may exist."""
    key, public = Ed25519PrivateKey.generate(), path.with_name(f"{path.name}.pub")
    if public.exists() or path.exists():
        raise InvalidInput(f"{path} or {public} exists. Old logs need their old key, so give the new one another name")
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
    public.write_bytes(key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo))
    return public


def signer(path: Path) -> Signer:
    key = None
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = pem.load_pem_private_key(path.read_bytes(), None)
    if not isinstance(key, Ed25519PrivateKey):
        raise InvalidInput(f"{path} is not an unencrypted Ed25519 private key; `signalbox audit keygen` makes one")
    public, sign = key.public_key().public_bytes_raw(), key.sign
    return lambda message: (public, sign(message))


def public_key(path: Path) -> str:
    """In hex, as a seal names it."""
    key = None
    with suppress(ValueError, UnsupportedAlgorithm):
        key = pem.load_pem_public_key(path.read_bytes())
    if not isinstance(key, Ed25519PublicKey):
        raise InvalidInput(f"{path} is not an Ed25519 public key")
    return key.public_bytes_raw().hex()


def is_genuine(seal: Seal) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(seal.public_key))
        key.verify(bytes.fromhex(seal.signature), sealed_message(seal.shard, seal.seq, seal.prev))
    except (ValueError, InvalidSignature):
        return False
    return True
