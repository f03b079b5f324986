"""A device's part of docs/secure-protocol.md: it encodes a change, masks it, and seals the mask's seed."""

import hashlib
import math
import os
from collections.abc import Mapping

import numpy as np

from ._secure_task import Enrolment, SecureTask, fields, shape_fields
from ._tensors import Array
from .errors import Rejected

try:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
    from cryptography.hazmat.primitives.hpke import AEAD, KDF, KEM, Suite
except ImportError as error:
    raise ImportError(
        'a task needs cryptography 47 or later: run pip install "./clients/python[secure]" in a clone'
    ) from error

SUITE = Suite(KEM.X25519, KDF.HKDF_SHA256, AEAD.AES_128_GCM)
_SUITE_ID = b"\x01"
_SEED_BYTES = _ID_BYTES = 16
# After the elements come the weight, and zeros that expose a wrong unmasking.
_ZERO_WORDS = 4
# Steps and masks are made in pieces that stay in the processor's cache: so many elements, and these bytes.
_PIECE = 16 << 10
_ZEROS = memoryview(bytes(64 << 10))
# As a share of the bound. It leaves far more room than the error of a norm in float64 needs.
_SURELY_WITHIN = 0.999


def model_digest(model: Mapping[str, Array]) -> bytes:
    """Covers every variable of a release, also those that the task leaves out."""
    digest = hashlib.sha256()
    for name, array in sorted(model.items()):
        digest.update(fields(name, array.dtype.name) + shape_fields(array.shape) + fields(array.nbytes))
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.digest()


def encode(task: SecureTask, change: Array, weight: float, staleness: int) -> Array:
    """Clips a float64 change, applies its weight and discount, and rounds it to words of the ring."""
    norm = math.sqrt(_squares(change))
    if not math.isfinite(norm):
        raise Rejected("non_finite", "the change holds NaN or an infinity, or is too large to measure")
    bound = task.bound
    weight_steps = bound if task.uniform else round(min(weight / task.max_weight, 1) * bound)
    clipped = task.clip / norm if norm > task.clip else 1.0
    scale = math.ldexp(clipped * (weight_steps / bound), -task.step_exponent)
    if task.discount:
        # The leader tells the staleness, and with no limit it could silence all devices but one.
        scale /= math.sqrt(1 + min(max(staleness, 0), task.max_staleness))
    words = np.empty(change.size + 1 + _ZERO_WORDS, f"<i{task.ring_bits // 8}")
    steps = words[: change.size]
    _round(change, scale, steps)
    # Rounding adds at most half a step to each element, so only a change near the bound can pass it.
    if norm * scale + math.sqrt(change.size) > _SURELY_WITHIN * bound:
        shrink = 2.0**-24
        while _exact_squares(steps) > bound**2:
            scale *= 1 - shrink
            shrink = min(4 * shrink, 1)
            _round(change, scale, steps)
    words[change.size :] = [weight_steps] + [0] * _ZERO_WORDS
    return words.view(f"<u{words.itemsize}")


def _squares(values: Array) -> float:
    # np.dot would wake BLAS's threads, which cost more than the sum.
    return float(np.einsum("i,i->", values, values))


def _exact_squares(steps: Array) -> int:
    # The norm is at most about 2^31, so its square fits.
    return int(np.einsum("i,i->", steps, steps, dtype=np.int64))


def _round(change: Array, scale: float, steps: Array) -> None:
    for start in range(0, change.size, _PIECE):
        scaled = change[start : start + _PIECE] * scale
        steps[start : start + _PIECE] = np.rint(scaled, out=scaled)


def add_mask(words: Array, seed: bytes) -> None:
    """Adds the key stream of AES-128-CTR from a zero counter."""
    stream = Cipher(algorithms.AES128(seed), modes.CTR(bytes(16))).encryptor()
    length = len(_ZEROS) // words.itemsize
    for start in range(0, words.size, length):
        piece = words[start : start + length]
        piece += np.frombuffer(stream.update(_ZEROS[: piece.nbytes]), words.dtype)


class Sealer:
    """Seals the seeds of one task."""

    def __init__(self, task: SecureTask, enrolment: Enrolment | None) -> None:
        self._helper = X25519PublicKey.from_public_bytes(task.helper_key)
        self._prefix = fields("streamer seed", task.hash(), hashlib.sha256(task.helper_key).digest())
        self._prover = _Prover(task, enrolment) if task.enrolment_key else None

    def info(self, report_id: bytes, client_id: str, round: int, model: bytes) -> bytes:
        """Binds a seal to all else in its report."""
        return self._prefix + fields(report_id, client_id, round, model)

    def secret(self, client_id: str, info: bytes, seed: bytes) -> bytes:
        return seed + (self._prover.prove(client_id, info + fields(seed)) if self._prover else b"")

    def mask(self, words: Array, client_id: str, round: int, model: bytes) -> bytes:
        """Adds a fresh mask to the words, and gives its sealed seed."""
        seed, report_id = os.urandom(_SEED_BYTES), os.urandom(_ID_BYTES)
        info = self.info(report_id, client_id, round, model)
        seal = SUITE.encrypt(self.secret(client_id, info, seed), self._helper, info)
        add_mask(words, seed)
        return _SUITE_ID + report_id + model + seal


class _Prover:
    """Signs as an enrolled device."""

    def __init__(self, task: SecureTask, enrolment: Enrolment | None) -> None:
        if enrolment is None:
            raise ValueError("the task has an enrolment key: pass `enrolment`, the file that `streamer enrol` wrote")
        self._client_id = enrolment.client_id
        self._key = Ed25519PrivateKey.from_private_bytes(enrolment.private_key)
        public = self._key.public_key().public_bytes_raw()
        certified = fields("streamer enrolment", enrolment.client_id, public)
        try:
            Ed25519PublicKey.from_public_bytes(task.enrolment_key).verify(enrolment.certificate, certified)
        except InvalidSignature:
            raise ValueError("the enrolment is not signed by the task's enrolment key") from None
        self._credentials = public + enrolment.certificate

    def prove(self, client_id: str, message: bytes) -> bytes:
        if client_id != self._client_id:
            raise ValueError(f"the enrolment is for client {self._client_id!r}, not {client_id!r}")
        return self._credentials + self._key.sign(message)
