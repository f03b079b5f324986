"""Chooses a proxy by HTTP_PROXY, HTTPS_PROXY and NO_PROXY."""

from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import LocationValueError


def pool_manager(url: str, trust_env: bool, **options: Any) -> urllib3.PoolManager:
    target = urlsplit(url)
    address = getproxies().get(target.scheme) if trust_env else None
    # Only the second form matches an IPv6 address that is listed without brackets.
    if not address or proxy_bypass(target.netloc) or proxy_bypass(target.hostname or ""):
        return urllib3.PoolManager(**options)
    try:
        proxy = urllib3.util.parse_url(address if "://" in address else f"http://{address}")
        headers = urllib3.make_headers(proxy_basic_auth=proxy.auth and _user_and_password(proxy.auth))
        return urllib3.ProxyManager(proxy._replace(auth=None).url, proxy_headers=headers, **options)
    except LocationValueError:
        # The library's error may quote the password.
        raise ValueError(
            f"{target.scheme.upper()}_PROXY must be a URL such as http://user:password@host:3128"
        ) from None


def _user_and_password(auth: str) -> str:
    """urllib3 encodes the result as Latin-1, which gives the URL's own bytes back."""
    return unquote(auth if ":" in auth else f"{auth}:", "latin-1")
