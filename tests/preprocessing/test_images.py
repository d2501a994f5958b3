import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from zoo import InputError
from zoo.plots.image import plot_image_attention
from zoo.preprocessing.exif import read_orientation
from zoo.preprocessing.image_files import find_images, read_image
from zoo.preprocessing.images import decode_image

decode_in_graph = tf.function(
    lambda data: decode_image(data, 16), input_signature=[tf.TensorSpec([], tf.string)], autograph=False
)
CORNERS = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 0]]], np.uint8)
IMAGE = Image.fromarray(CORNERS).resize((80, 40), Image.Resampling.NEAREST)


def encode_image(image, image_format, **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def get_corners(pixels):
    return np.asarray(pixels)[[2, -3]][:, [2, -3]].astype(int)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_decode_image_applies_exif_orientation(image_format, orientation):
    exif = Image.Exif()
    exif.update({0x010F: "maker", 0x0112: orientation})
    exif.endian = "<>"[orientation % 2]
    data = encode_image(IMAGE, image_format, exif=exif, quality=98)
    expected = get_corners(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    for content in (data, read_image(data)):
        np.testing.assert_allclose(get_corners(decode_in_graph(content)), expected, atol=12)


@given(st.sampled_from([b"\xff\xd8Exif\0\0", b"\x89PNGeXIf", b"RIFFEXIF\0\0\0\0", b""]), st.binary(max_size=40))
def test_invalid_exif_block_gives_valid_orientation(prefix, rest):
    for block in (rest, b"MM\0*" + rest):
        assert 1 <= int(read_orientation(tf.constant(prefix + block))) <= 8


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [("RGBA", "PNG"), ("LA", "PNG"), ("P", "PNG"), ("RGBA", "WEBP"), ("P", "GIF"), ("RGBA", "TIFF")],
)
def test_transparent_pixels_decode_as_white(mode, image_format):
    options = {"transparency": 0} if mode == "P" else {}
    data = encode_image(Image.new(mode, (9, 9)), image_format, **options)
    assert (decode_in_graph(read_image(data)).numpy() == 255).all()
    if image_format != "TIFF":
        assert (decode_in_graph(data).numpy() == 255).all()


@pytest.mark.parametrize(
    ("mode", "image_format", "options"),
    [
        ("RGB", "BMP", {}),
        ("RGB", "WEBP", {}),
        ("RGBA", "WEBP", {}),
        ("RGBA", "WEBP", {"lossless": True}),
        ("RGBA", "WEBP", {"save_all": True}),
        ("RGB", "GIF", {"interlace": True, "comment": "x" * 300}),
        ("L", "GIF", {"transparency": 7}),
        ("RGBA", "GIF", {"save_all": True, "loop": 0, "include_color_table": True}),
    ],
)
@settings(max_examples=5)
@given(st.integers(1, 40), st.integers(1, 40))
def test_graph_decoder_matches_pillow(mode, image_format, options, width, height):
    noise = np.random.default_rng(width).integers(0, 256, (2, height, width, 4), np.uint8)
    noise[..., 3] *= noise[..., 3] > 100
    first, second = (Image.fromarray(frame).convert(mode) for frame in noise)
    extra_frames = [second] if "save_all" in options else []
    data = encode_image(first, image_format, append_images=extra_frames, **options)
    np.testing.assert_allclose(decode_in_graph(data).numpy().astype(int), decode_in_graph(read_image(data)), atol=1)


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("P", "PNG"), ("1", "PNG"), ("P", "GIF"), ("RGB", "BMP"), ("CMYK", "TIFF")],
)
def test_format_is_detected_from_content(mode, image_format, tmp_path):
    image = IMAGE.quantize(4) if mode == "P" else IMAGE.convert(mode, dither=Image.Dither.NONE)
    path = tmp_path / "image.JPG"
    path.write_bytes(encode_image(image, image_format))
    np.testing.assert_allclose(
        get_corners(decode_in_graph(read_image(path))), get_corners(image.convert("RGB")), atol=12
    )


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_16_bit_pixels_are_scaled(image_format):
    grayscale = Image.fromarray(np.full((8, 8), 128 << 8, np.uint16))
    assert (decode_in_graph(read_image(encode_image(grayscale, image_format))).numpy() == 128).all()


def make_png_with_size(width, height):
    data = encode_image(IMAGE, "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (encode_image(IMAGE, "JPEG")[:-120], "corrupt"),
        (b"", "empty"),
        (b"<html>Not found</html>", "not an image"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "Convert it to JPEG"),
        (make_png_with_size(60_000, 60_000), "pixels"),
    ],
    ids=["truncated", "empty", "html", "heic", "huge"],
)
def test_invalid_image_error_names_path_and_cause(data, cause, tmp_path):
    path = tmp_path / "bad.jpg"
    path.write_bytes(data)
    with pytest.raises(InputError, match=f"bad.jpg.*{cause}"):
        read_image(path)


def patch_bytes(data, offset, layout, *values):
    return data[:offset] + struct.pack(layout, *values) + data[offset + struct.calcsize(layout) :]


JPEG, GIF, BMP = (encode_image(IMAGE, image_format) for image_format in ("JPEG", "GIF", "BMP"))
OVERSIZED_IMAGES = {
    "PNG": make_png_with_size(60_000, 60_000),
    "JPEG": patch_bytes(JPEG, JPEG.index(b"\xff\xc0") + 5, ">HH", 13_000, 13_000),
    "GIF": patch_bytes(GIF, 6, "<HH", 13_000, 13_000),
    "GIF frame": patch_bytes(GIF, GIF.index(b",\0\0\0\0P\0") + 5, "<HH", 13_000, 13_000),
    "top-down BMP": patch_bytes(BMP, 18, "<ii", 13_000, -13_000),
    "WebP": patch_bytes(encode_image(IMAGE, "WEBP"), 26, "<HH", 13_000, 13_000),
    "lossless WebP": patch_bytes(encode_image(IMAGE, "WEBP", lossless=True), 21, "<I", 13_000 << 14 | 13_000),
    "extended WebP": patch_bytes(encode_image(IMAGE, "WEBP", xmp=b"x"), 24, "<HxHx", 13_000, 13_000),
}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        *((data, "more than 150,000,000 pixels") for data in OVERSIZED_IMAGES.values()),
        (b"<html>", "Not a JPEG"),
        (encode_image(IMAGE.quantize(4), "BMP"), "Convert it to PNG"),
    ],
    ids=[*OVERSIZED_IMAGES, "html", "BMP with a palette"],
)
def test_decode_image_rejects_invalid_header(data, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        decode_in_graph(data)


@given(st.integers(0, len(GIF) - 2))
def test_decode_image_rejects_truncated_gif(length):
    with pytest.raises(tf.errors.InvalidArgumentError):
        decode_in_graph(GIF[:length])


def test_find_images_skips_macos_metadata(tmp_path):
    (tmp_path / "__MACOSX").mkdir()
    for name in ("a.JPG", "._a.JPG", ".DS_Store", "__MACOSX/a.jpg", "notes.txt"):
        (tmp_path / name).touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / "a.JPG"]


def test_heat_map_aligns_with_wide_image_and_labels_are_literal():
    attention = np.zeros((1, 4, 4), "float32")
    attention[0, 0, 3] = 1
    figure = plot_image_attention(encode_image(Image.new("RGB", (400, 100), "white"), "PNG"), [r"$\x_1$"], attention)
    figure.savefig(io.BytesIO())  # This would fail if the label were parsed as TeX.
    panel = figure.axes[1].images[0].get_array()[..., 0]
    peak = np.array(np.unravel_index(panel.argmax(), panel.shape)) / panel.shape
    assert panel.shape == (64, 256)
    assert peak[0] < 0.25
    assert peak[1] > 0.75


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_read_image_rejects_32_bit_pixels(dtype, tmp_path):
    Image.fromarray(np.full((4, 4), 3000, dtype)).save(tmp_path / "deep.tif")
    with pytest.raises(InputError, match="no defined white level"):
        read_image(tmp_path / "deep.tif")


@pytest.mark.parametrize("pixels", [np.zeros((3, 8, 8)), np.full((8, 8), -1.0), np.zeros(8), None])
def test_read_image_rejects_invalid_array(pixels):
    with pytest.raises(InputError, match="The image"):
        read_image(pixels)
