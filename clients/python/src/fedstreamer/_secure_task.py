"""Reads the files of secure aggregation: the task that a device pins, and its enrolment."""

import base64
import hashlib
import json
import math
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ._http import File

VERSION = 1
MAX_STALENESS = 1000
_MAX_FILE_BYTES, _MAX_BATCH, _MAX_ELEMENTS, _MAX_STEPS = 16 << 20, 100_000, 2**32, 2**31
# How many standard deviations of noise the ring has room for.
_NOISE_ROOM = 16
_CORRELATED_ROOM = 1.5
_KEY_BYTES, _SIGNATURE_BYTES = 32, 64


def fields(*values: float | str | bytes) -> bytes:
    """Gives what is hashed or signed. A number is 8 little-endian bytes, and bytes follow their length."""
    parts: list[bytes] = []
    for value in values:
        if isinstance(value, int | float):
            parts.append(struct.pack("<d" if isinstance(value, float) else "<q", value))
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [struct.pack("<q", len(data)), data]
    return b"".join(parts)


def shape_fields(shape: Sequence[int]) -> bytes:
    return fields(len(shape), *shape)


def to_base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def from_base64(text: str) -> bytes:
    data = base64.urlsafe_b64decode(text + "==")
    if to_base64(data) != text:
        raise ValueError("a key or a signature is not base64url without padding")
    return data


@dataclass(frozen=True)
class CorrelatedNoise:
    decay: tuple[float, ...]
    scale: tuple[float, ...]
    min_separation: int


@dataclass(frozen=True)
class Privacy:
    noise_multiplier: float
    epsilon: float
    delta: float
    max_participations: int
    blt: CorrelatedNoise | None = None


@dataclass(frozen=True)
class SecureTask:
    """All that devices, the leader and the helper must agree on."""

    name: str
    variables: tuple[tuple[str, tuple[int, ...]], ...]
    ring_bits: int
    step_exponent: int
    clip: float
    max_weight: float
    uniform: bool
    min_batch: int
    max_batch: int
    max_staleness: int
    discount: bool
    privacy: Privacy | None
    helper_key: bytes
    enrolment_key: bytes

    @property
    def elements(self) -> int:
        return sum(math.prod(shape) for _, shape in self.variables)

    @property
    def bound(self) -> int:
        """The clip in whole steps. It is also how the largest weight is written."""
        return int(math.ldexp(self.clip, -self.step_exponent))

    def hash(self) -> bytes:
        parts = [fields("streamer task", VERSION, self.name, len(self.variables))]
        parts += [fields(name) + shape_fields(shape) for name, shape in self.variables]
        parts.append(fields(self.ring_bits, self.step_exponent, self.clip, self.max_weight, self.uniform))
        parts.append(fields(self.min_batch, self.max_batch, self.max_staleness, self.discount, bool(self.privacy)))
        if privacy := self.privacy:
            parts.append(fields(privacy.noise_multiplier, privacy.epsilon, privacy.delta, privacy.max_participations))
            if blt := privacy.blt:
                parts.append(fields("blt", len(blt.decay), *blt.decay, len(blt.scale), *blt.scale, blt.min_separation))
        parts.append(fields(self.helper_key, self.enrolment_key))
        return hashlib.sha256(b"".join(parts)).digest()


@dataclass(frozen=True, repr=False)
class Enrolment:
    """A device's private key, and the enrolment key's signature of its public one and its id."""

    client_id: str
    private_key: bytes
    certificate: bytes


class _Members:
    """A JSON object that is read member by member. One that is absent or null is zero."""

    def __init__(self, value: Any) -> None:
        if not isinstance(value, dict):
            raise TypeError(f"it has a {type(value).__name__} in place of an object")
        self._left = dict(value)

    def take(self, name: str, kind: type) -> Any:
        value = self._left.pop(name, None)
        if value is None:
            return kind()
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise TypeError(f"{name} must be of type {kind.__name__}")
        return kind(value)

    def finish(self) -> None:
        """A member that is not known might be a rule to keep."""
        if self._left:
            raise ValueError(f"it has the unknown field {min(self._left)!r:.80}")


def read_task(path: File) -> SecureTask:
    try:
        task = _parse_task(_read(path))
        _check(task)
        # The hash refuses numbers beyond 64 bits, and names that are not Unicode.
        task.hash()
    except (ValueError, TypeError, OverflowError, RecursionError, struct.error) as error:
        raise ValueError(f"{os.fspath(path)} is not a task as `streamer task` writes one: {error}") from error
    return task


def read_enrolment(path: File) -> Enrolment:
    try:
        members = _read(path)
        client_id = members.take("client_id", str)
        key, certificate = (from_base64(members.take(name, str)) for name in ("private_key", "certificate"))
        if not client_id or len(key) != _KEY_BYTES or len(certificate) != _SIGNATURE_BYTES:
            raise ValueError("it needs a client_id, a private_key and a certificate")
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{os.fspath(path)} is not an enrolment as `streamer enrol` writes one: {error}") from None
    return Enrolment(client_id, key, certificate)


def _read(path: File) -> _Members:
    with open(os.fspath(path), "rb") as file:
        data = file.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise ValueError(f"it has more than {_MAX_FILE_BYTES} bytes")
    # Given bytes, json also reads the UTF-16 of a redirection in PowerShell.
    return _Members(json.loads(data))


def _parse_task(members: _Members) -> SecureTask:
    version = members.take("version", int)
    if version > VERSION:
        raise ValueError(f"it has version {version} and this client reads up to {VERSION}: upgrade fedstreamer")
    if version != VERSION:
        raise ValueError(f"its version must be {VERSION}")
    privacy = members.take("privacy", dict)
    task = SecureTask(
        name=members.take("name", str),
        variables=tuple(_parse_variable(_Members(variable)) for variable in members.take("variables", list)),
        ring_bits=members.take("ring_bits", int),
        step_exponent=members.take("step_exponent", int),
        clip=members.take("clip", float),
        max_weight=members.take("max_weight", float),
        uniform=members.take("uniform", bool),
        min_batch=members.take("min_batch", int),
        max_batch=members.take("max_batch", int),
        max_staleness=members.take("max_staleness", int),
        discount=members.take("discount", bool),
        privacy=_parse_privacy(_Members(privacy)) if privacy else None,
        helper_key=from_base64(members.take("helper_key", str)),
        enrolment_key=from_base64(members.take("enrolment_key", str)),
    )
    members.finish()
    return task


def _parse_variable(members: _Members) -> tuple[str, tuple[int, ...]]:
    name, shape = members.take("name", str), tuple(members.take("shape", list))
    members.finish()
    if not all(type(size) is int and 0 <= size <= _MAX_ELEMENTS for size in shape):
        raise ValueError(f"the shape of {name!r} is impossible")
    return name, shape


def _parse_privacy(members: _Members) -> Privacy:
    blt = members.take("blt", dict)
    privacy = Privacy(
        noise_multiplier=members.take("noise_multiplier", float),
        epsilon=members.take("epsilon", float),
        delta=members.take("delta", float),
        max_participations=members.take("max_participations", int),
        blt=_parse_blt(_Members(blt)) if blt else None,
    )
    members.finish()
    return privacy


def _parse_blt(members: _Members) -> CorrelatedNoise:
    decay, scale = (tuple(float(number) for number in members.take(name, list)) for name in ("decay", "scale"))
    blt = CorrelatedNoise(decay, scale, members.take("min_separation", int))
    members.finish()
    return blt


def _check(task: SecureTask) -> None:
    names = [name for name, _ in task.variables]
    noise = task.privacy.noise_multiplier if task.privacy else 0
    rules = {
        "helper_key must be a key as `streamer helper keygen` prints one": len(task.helper_key) == _KEY_BYTES,
        "enrolment_key must be an Ed25519 public key": len(task.enrolment_key) in (0, _KEY_BYTES),
        f"a batch must have from 2 to {_MAX_BATCH} reports": 2 <= task.min_batch <= task.max_batch <= _MAX_BATCH,
        f"max_staleness must be from 0 to {MAX_STALENESS}": 0 <= task.max_staleness <= MAX_STALENESS,
        "clip must be from 1e-30 to 1e30": 1e-30 <= task.clip <= 1e30,
        "max_weight must be above 0, and at most 2^53": 0 < task.max_weight <= 2**53,
        "a private task must be uniform": not task.privacy or task.uniform,
        "noise_multiplier must be above 0, and at most 1000": not task.privacy or 0 < noise <= 1000,
        "ring_bits must be 32 or 64": task.ring_bits in (32, 64),
        "the variables must be sorted by name, with none twice": names == sorted(set(names)),
        "the variables must have from 1 to 2^32 elements": 1 <= task.elements <= _MAX_ELEMENTS,
    }
    for rule, kept in rules.items():
        if not kept:
            raise ValueError(rule)
    if task.privacy and task.privacy.blt:
        noise *= _CORRELATED_ROOM
    steps = math.ldexp(task.clip, -task.step_exponent)
    if not 1 <= steps <= _MAX_STEPS or (task.max_batch + _NOISE_ROOM * noise) * steps >= 2 ** (task.ring_bits - 1):
        raise ValueError(f"the sum of {task.max_batch} updates and its noise do not fit {task.ring_bits} bits")
