"""Block-wise decoding of audio files of any format, sample rate and channel count, without TensorFlow."""

import io
from collections.abc import Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from zoo.common.errors import InputError
from zoo.preprocessing.limits import SAMPLE_RATE
from zoo.storage.files import list_visible_files

AudioSource = str | Path | bytes | io.IOBase | tuple[np.ndarray, int]  # The last is samples and their rate.
SUFFIXES = (
    ".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".sph", ".m4a", ".m4b", ".aac", ".wma", ".amr",
    ".caf", ".au", ".ac3", ".mka", ".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi", ".3gp", ".wmv", ".mpg", ".mpeg",
)  # fmt: skip
BLOCK_SIZE = 1 << 18  # samples of each channel
MIN_SAMPLE_RATE = 4000
MAX_CHANNELS = 32
# Concatenated files have an invalid packet at each join. A larger fraction indicates data loss.
MAX_INVALID_FRACTION = 0.05


def is_audio_file(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def find_audio_files(directory: Path) -> list[Path]:
    return sorted(filter(is_audio_file, list_visible_files(directory)))


def measure_duration(source: AudioSource) -> float:
    """In seconds, by decoding, since a header may have no length or a wrong one. It is zero for a corrupt file."""
    try:
        return sum(map(len, read_blocks(source))) / SAMPLE_RATE
    except InputError:
        return 0.0


def read_blocks(source: AudioSource, name: str = "") -> Iterator[np.ndarray]:
    """Yields blocks of mono samples at 16 kHz, up to the last packet of the file."""
    import av  # This import takes 0.1 s, so it is deferred.

    name = name or (str(source) if isinstance(source, str | Path) else "The recording")
    file = to_audio_file(source)
    try:
        # With no protocol allowed, a playlist cannot make FFmpeg open another file or a URL.
        options: Any = {"container_options": {"protocol_whitelist": "none"}}
        with _open_file(file) as content, av.open(content, "r", **options) as container:
            yield from _resample_frames(_decode_frames(container, name), name)
    except av.FFmpegError as error:
        raise InputError(f"{name}: corrupt, or not an audio or video file ({error.strerror}).") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}.") from None


def _resample_frames(frames: Iterator[Any], name: str) -> Iterator[np.ndarray]:
    import av

    # The parts of a concatenated file may differ in format, and a resampler accepts only one format.
    for (rate, *_), part in groupby(frames, lambda frame: (frame.sample_rate, frame.format.name, frame.layout.name)):
        if rate < MIN_SAMPLE_RATE:
            raise InputError(f"{name}: the sample rate of {rate} Hz is below the minimum of {MIN_SAMPLE_RATE} Hz.")
        resampler = av.AudioResampler("flt", rate=SAMPLE_RATE, frame_size=BLOCK_SIZE)
        for block in chain.from_iterable(map(resampler.resample, chain(part, [None]))):
            samples = block.to_ndarray().reshape(block.samples, -1)
            if not np.isfinite(samples).all():
                raise InputError(f"{name}: the audio has NaN or infinite samples.")
            yield mix_channels(samples, np)


def _decode_frames(container: Any, name: str) -> Iterator[Any]:
    import av

    if (stream := container.streams.best("audio")) is None:
        raise InputError(f"{name}: the file has no audio track.")
    packet_count = 0
    invalid_count = 0
    for packet in container.demux(stream):
        packet_count += packet.size > 0
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            invalid_count += 1
    if invalid_count > max(MAX_INVALID_FRACTION * packet_count, 1) or 0 < invalid_count == packet_count:
        raise InputError(f"{name}: corrupt audio: {invalid_count:,} of {packet_count:,} packets cannot be decoded.")


def mix_channels(samples: Any, numpy: Any) -> Any:
    """[N, channels] -> their mean [N], after inverting any channel that would cancel the loudest one.

    Args:
        numpy: NumPy, or in a graph `tf.experimental.numpy`.
    """
    products = numpy.transpose(samples) @ samples
    energies = numpy.sum(samples * samples, axis=0)
    loudest = numpy.argmax(energies)
    is_inverted = products[loudest] < -0.5 * numpy.sqrt(energies * energies[loudest])  # correlation < -0.5
    return numpy.mean(numpy.where(is_inverted, -samples, samples), axis=1)


def to_audio_file(source: AudioSource) -> Path | bytes:
    """The path or the content of an audio file with the samples of `source`."""
    if isinstance(source, str | Path):
        return Path(source).expanduser()
    if isinstance(source, bytes | io.IOBase):
        return source if isinstance(source, bytes) else bytes(source.read())
    if not (is_waveform(source) and source[1] > 0 and _has_waveform_shape(source[0])):
        raise InputError(
            "A recording must be a path, a file's bytes, or (samples, rate) with a column for each channel."
        )
    samples = np.asarray(source[0])
    if samples.dtype.kind in "iu":
        samples = _scale_integer_samples(samples)
    file = io.BytesIO()
    soundfile.write(file, samples.astype(np.float32), source[1], "FLOAT", format="RF64")
    return file.getvalue()


def _has_waveform_shape(samples: np.ndarray) -> bool:
    return np.ndim(samples) in (1, 2) and bool(np.prod(np.shape(samples)[1:]) <= MAX_CHANNELS)


def _scale_integer_samples(samples: np.ndarray) -> np.ndarray:
    """Maps the range of the integer type to [-1, 1]. A wider type, or a list, may still hold 16-bit samples."""
    if samples.itemsize > 2 and np.abs(samples).max(initial=0) <= 2**15:
        dtype: Any = np.int16
    else:
        dtype = np.int32 if samples.itemsize > 4 else samples.dtype
    limits = np.iinfo(dtype)
    return np.asarray(np.interp(samples, (limits.min, limits.max + 1.0), (-1, 1)))


def is_waveform(source: object) -> bool:
    return isinstance(source, tuple) and len(source) == 2 and isinstance(source[1], int | np.integer)


def encode_wav(samples: np.ndarray) -> bytes:
    """A 16-bit WAV file for the graph. If any sample exceeds 1, all are scaled down instead of clipped."""
    scaled = np.round(samples * 32768 / max(np.abs(samples).max(initial=0), 1)).clip(-32768, 32767)
    file = io.BytesIO()
    soundfile.write(file, scaled.astype(np.int16), SAMPLE_RATE, format="WAV")
    return file.getvalue()


def _open_file(file: Path | bytes) -> io.BufferedIOBase:
    return io.BytesIO(file) if isinstance(file, bytes) else file.open("rb")
