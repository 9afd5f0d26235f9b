"""Verifies AWS Signature Version 4, as SDKs put it in the Authorization header."""

import hashlib
import hmac
import re
from datetime import datetime
from typing import Self
from urllib.parse import quote

import attrs
from werkzeug.wrappers import Request

from callstep.api.errors import denied
from callstep.aws.direct import signing_key
from callstep.times import MINUTE, from_datetime, spoken

MOST_SKEW = 5 * MINUTE
_ALGORITHM = "AWS4-HMAC-SHA256"
_HEADER = re.compile(
    _ALGORITHM + r" +Credential=([^/, ]+)/([0-9]{8}/[\w-]*/([\w-]+)/aws4_request), *"
    r"SignedHeaders=([a-z0-9;_.-]+), *Signature=([0-9a-f]{64})",
    re.ASCII,
)
_DATE = re.compile(r"[0-9]{8}T[0-9]{6}Z")
# By service. With the target unsigned, an overheard call could be replayed as another operation.
# The scheduler's operations are named by the method and the path, which are always signed.
_MUST_BE_SIGNED = {"sagemaker": ("Host", "X-Amz-Target"), "scheduler": ("Host",)}
SERVICES = tuple(_MUST_BE_SIGNED)  # those that Callstep answers for


@attrs.frozen
class RequestSignature:
    key_id: str
    scope: str  # day/region/service/aws4_request
    service: str
    signed_headers: str
    digest: str = attrs.field(repr=False)

    @classmethod
    def of(cls, request: Request) -> Self | None:
        found = _HEADER.fullmatch(request.headers.get("Authorization", ""))
        return cls(*found.groups()) if found else None

    def check_claims(self, request: Request, now: int) -> None:
        """What can be refused before the body is read."""
        if (needed := _MUST_BE_SIGNED.get(self.service)) is None:
            raise _invalid(f"The signature is for the service '{self.service}', not 'sagemaker'.")
        if not {name.lower() for name in needed}.issubset(self.signed_headers.split(";")):
            raise denied(
                f"The signature must cover these headers: {', '.join(needed)}.",
                "IncompleteSignatureException",
            )
        date = request.headers.get("X-Amz-Date", "")
        if (signed_at := _moment(date)) is None or date[:8] != self.scope[:8]:
            raise _invalid("X-Amz-Date must be a time like 20270105T100000Z, on the scope's day.")
        if (skew := abs(now - signed_at)) > MOST_SKEW:
            raise _invalid(
                f"Signature expired: it was made {spoken(skew)} from this server's time, and the "
                f"limit is {spoken(MOST_SKEW)}. Check both clocks."
            )

    def verify(self, request: Request, body: bytes, secret: str) -> None:
        canonical = _canonical(request, self.signed_headers, body)
        lines = [_ALGORITHM, request.headers["X-Amz-Date"], self.scope, _sha256(canonical)]
        expected = hmac.new(signing_key(secret, self.scope), "\n".join(lines).encode(), "sha256")
        if not hmac.compare_digest(expected.hexdigest(), self.digest):
            raise _invalid(
                "The signature does not match. Check the key's secret, and that no proxy changes "
                "the Host header or the path."
            )


def _canonical(request: Request, signed_headers: str, body: bytes) -> bytes:
    pairs = [part.partition("=") for part in request.query_string.decode("latin-1").split("&")]
    lines = [
        request.method,
        quote(quote(request.root_path + request.path)),  # Signers encode the encoded path.
        "&".join(f"{name}={value}" for name, _, value in sorted(pairs) if name),
        *(
            f"{name}:{' '.join(request.headers.get(name, '').split())}"
            for name in signed_headers.split(";")
        ),
        "",
        signed_headers,
        _sha256(body),  # Never the hash that a header claims.
    ]
    return "\n".join(lines).encode("latin-1")


def _moment(date: str) -> int | None:
    try:
        return from_datetime(datetime.fromisoformat(date)) if _DATE.fullmatch(date) else None
    except ValueError:
        return None


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _invalid(message: str) -> Exception:
    return denied(message, "InvalidSignatureException")
