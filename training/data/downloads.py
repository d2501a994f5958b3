"""Resumable file downloads with retries."""

import hashlib
import shutil
import tarfile
import time
import zipfile
from importlib.metadata import version
from pathlib import Path

import requests

from training.common.console import log_message, track_progress
from zoo.common.errors import InputError

RETRY_DELAYS = (1, 2, 4, 8, 16)  # in seconds, one per retry
MEGABYTE = 1 << 20


def download_file(url: str, directory: Path, sha256: str | None = None) -> Path:
    """Download `url` into `directory`, and return its path. An existing file is validated and reused."""
    path = directory / url.rpartition("/")[2]
    if path.exists():
        if defect := _find_validation_error(path, path.name, sha256):
            raise InputError(f"{path} {defect}. Remove it, and try again.")
        return path
    log_message(f"Downloading {url}")
    directory.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f"{path.name}.part")
    hint = f"Try again, or download it manually and save it as {path}."
    _download_with_retries(url, partial_path, hint)
    if defect := _find_validation_error(partial_path, path.name, sha256):
        partial_path.unlink()
        raise InputError(f"The file downloaded from {url} {defect}. {hint}")
    return partial_path.rename(path)


def download_listed_files(
    checksums: Path, url: str, directory: Path, download_directory: Path, prefix: str = ""
) -> None:
    """Download into `directory` each file in `checksums` (`sha256sum` format) whose name starts with `prefix`."""
    for sha256, name in map(str.split, checksums.read_text().splitlines()):
        if name.startswith(prefix):
            shutil.copy(download_file(url + name, download_directory, sha256), directory)


def extract_zip(archive: Path, directory: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as zip_file:
            zip_file.extractall(directory)
    except zipfile.BadZipFile as error:
        raise InputError(f"{archive} is corrupt ({error}). Remove it, and try again.") from None


def _download_with_retries(url: str, partial_path: Path, hint: str) -> None:
    for delay in (*RETRY_DELAYS, None):
        try:
            _resume_download(url, partial_path)
            return
        except requests.RequestException as error:
            response = error.response if isinstance(error, requests.HTTPError) else None
            if response is None:
                cause = type(error).__name__
                is_transient = True
            else:
                cause = f"HTTP {response.status_code} {response.reason}"
                is_transient = response.status_code >= 500 or response.status_code in (408, 416, 429)
            if delay is None or not is_transient:
                raise InputError(f"Cannot download {url} ({cause}). {hint}") from None
            log_message(f"{cause}. Retrying in {delay} s.", style="yellow")
            time.sleep(delay)


def _resume_download(url: str, partial_path: Path) -> None:
    headers = {"User-Agent": f"attention-zoo/{version('attention-zoo')}", "Accept-Encoding": "identity"}
    etag_path = partial_path.with_suffix(".tag")
    offset = partial_path.stat().st_size if partial_path.exists() else 0
    if offset:
        headers["Range"] = f"bytes={offset}-"
        if etag_path.exists() and etag_path.read_text():  # If the file has changed, the server sends all of it.
            headers["If-Range"] = etag_path.read_text()
    with requests.get(url, headers=headers, stream=True, timeout=60) as response:
        if response.status_code == 416:  # The partial file is at least as long as the remote file, so it is invalid.
            partial_path.unlink()
        response.raise_for_status()
        if response.status_code != 206:
            offset = 0
        etag_path.write_text(response.headers.get("ETag") or response.headers.get("Last-Modified", ""))
        total_bytes = offset + int(response.headers.get("Content-Length", 0))
        with (
            partial_path.open("ab" if offset else "wb") as file,
            track_progress("MB", total_bytes // MEGABYTE, offset // MEGABYTE) as advance,
        ):
            for chunk in response.iter_content(1 << 14):
                advance(file.write(chunk) / MEGABYTE)


def _find_validation_error(path: Path, name: str, sha256: str | None) -> str | None:
    """Describe why `path` is invalid, or return None. Without `sha256`, it must be an archive of the type of `name`."""
    if sha256:
        with path.open("rb") as file:
            return None if hashlib.file_digest(file, "sha256").hexdigest() == sha256 else "has the wrong checksum"
    is_archive = zipfile.is_zipfile if name.endswith(".zip") else tarfile.is_tarfile
    return None if is_archive(path) else "is not a valid archive"
