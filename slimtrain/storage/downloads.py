"""Downloads a file into the cache, once, and explains why any download has failed."""

import contextlib
import errno
import hashlib
import http.client
import logging
import os
import re
from collections.abc import Iterator

import pooch
import requests

from slimtrain.console import log, progress_bar
from slimtrain.errors import DamagedFileError, UserError
from slimtrain.storage import files

TIMEOUT_SECONDS = 60

_CHUNK = 1 << 18
_MOST_CHARACTERS = 400
_CUT_OFF = "ChunkedEncodingError|IncompleteRead|peer closed|Consistency check failed"
_CURE = "Check the address and try again, or fetch the file another way and give its path."
_CURE_FOR_A_PROXY = "Check its address, user and password in HTTPS_PROXY and HTTP_PROXY."


def is_url(path: str) -> bool:
    return path.lower().startswith(("http://", "https://"))


def shown(url: str) -> str:
    """Returns a URL that is safe to log: without its password or long query values."""
    url = re.sub(r"(?<=://)[^/?#]*@", "", url, count=1)
    return re.sub(r"([?&][^=&#]*=)[^&#]{12,}", r"\1...", url)


@contextlib.contextmanager
def local_copy(source: str) -> Iterator[str]:
    """Yields the download of a URL, or a path as it is.

    A download is removed if the block raises `DamagedFileError`: an error page that was sent as a
    success must not be served from the cache for ever. Any other failure, such as a full disk,
    leaves it there.
    """
    if not is_url(source):
        yield files.normalize(source)
        return
    path = download(source)
    try:
        yield path
    except DamagedFileError as error:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)
        raise DamagedFileError(str(error).replace(path, shown(source))) from error


def download(url: str) -> str:
    """Returns the path of the cached copy of a URL, which appears only once it is whole.

    Args:
        url: If it ends in `#sha256=<64 hex digits>`, the file must have that checksum.
    """
    address, has_checksum, checksum = url.partition("#sha256=")
    if has_checksum and not re.fullmatch(r"[0-9a-fA-F]{64}", checksum):
        raise UserError(f"{shown(url)} does not end in a SHA-256 checksum. Give its 64 hex digits.")
    folder = os.path.join(
        files.cache_directory(), "downloads", hashlib.sha256(address.encode()).hexdigest()[:16]
    )
    name = re.split("[?#]", address)[0].rpartition("/")[2]
    name = re.sub(r"[^\w.-]", "_", name)[-100:].lstrip(".") or "download"
    with files.writing(folder), muted(pooch.get_logger()):
        try:
            return pooch.retrieve(address, checksum or None, name, folder, downloader=_fetch)
        except UserError:
            raise
        except ValueError as error:
            raise UserError(
                f"cannot download {shown(address)}: its SHA-256 checksum is not {checksum}. {_CURE}"
            ) from error


def _fetch(url: str, temporary: str, _: object) -> None:
    log.info("Downloading %s to %s", shown(url), os.path.dirname(temporary))
    # Made anew, the file is as readable as the umask allows, so that users can share a cache.
    os.remove(temporary)
    # pooch sets the total, but ignores a bar that has none to begin with.
    with progress_bar("Downloading", 1, "B", unit_scale=True) as bar:
        fetch = pooch.HTTPDownloader(
            bar,
            _CHUNK,
            timeout=TIMEOUT_SECONDS,
            headers={"Accept-Encoding": "identity"},
            hooks={"response": _as_sent},
        )
        try:
            fetch(url, temporary, None)
        except (requests.RequestException, ValueError) as error:
            raise failure(f"download {shown(url)}", error, _CURE) from error


def _as_sent(response: requests.Response, **_: object) -> None:
    """Keeps requests from decompressing a `.gz` file that the server labels gzip-encoded."""
    response.raw.headers.discard("Content-Encoding")


def failure(what: str, error: BaseException, cure: str) -> UserError:
    """Returns a short error for what any HTTP client raised.

    requests, urllib3 and httpx share no base class, and wrap the cause in errors of their own.
    """
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    kinds = " ".join(type(one).__name__ for one in chain)
    reason = getattr(chain[-1], "strerror", None) or " ".join(str(chain[-1]).split())
    for one in chain:
        if status := getattr(getattr(one, "response", None), "status_code", None):
            reason = f"the server answered {status} {http.client.responses.get(status, '')}"
    if "Timeout" in kinds:
        reason = "it timed out"
    elif re.search(_CUT_OFF, f"{kinds} {reason}"):
        reason = "it was cut off"
    if "Proxy" in kinds or re.search(r"(answered|code:) 407", reason):
        reason, cure = f"the proxy failed ({reason})", _CURE_FOR_A_PROXY
    elif getattr(error, "filename", None) or getattr(error, "errno", None) == errno.ENOSPC:
        reason, cure = str(error), "Check the cache's folder, its permissions and the free space."
    reason = re.sub(r"https?://\S+", lambda url: shown(url[0]), reason)[:_MOST_CHARACTERS]
    return UserError(f"cannot {what}: {reason.rstrip('. ') or kinds}. {cure}")


@contextlib.contextmanager
def muted(logger: logging.Logger) -> Iterator[None]:
    """Silences an HTTP client's log, which repeats each retry and gives advice for programmers."""
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
