import numpy as np
import pytest
from PIL import Image

from equalbits.datasets import images
from equalbits.files import Refusal

CLEAN = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), dtype=np.uint8)
GREY = CLEAN[..., 0]
OPAQUE = np.concatenate([CLEAN, np.full((6, 32, 32, 1), 255, np.uint8)], axis=3)


def read(tmp_path, image, name, **options):
    image.save(tmp_path / name, **options)
    pixels, notes = images.read_files([tmp_path / name], [name])
    return pixels[0], " ".join(notes)


@pytest.mark.parametrize(
    "array",
    [
        CLEAN,
        CLEAN.transpose(0, 3, 1, 2),
        np.asfortranarray(CLEAN),
        np.broadcast_to(CLEAN, CLEAN.shape),
        OPAQUE,
        OPAQUE.transpose(0, 3, 1, 2) / 255,
        CLEAN.astype(np.uint16) * 257,
        (CLEAN.astype(np.uint16) * 256).astype(">u2"),
        CLEAN.astype(np.uint16),
        CLEAN.astype(np.int64),
        CLEAN.astype(np.float32),
        (CLEAN / 255).astype(np.float16),
        CLEAN / 255 + 1e-7,
    ],
)
def test_every_form_of_the_same_images_gives_the_same_bytes(array):
    result, _ = images.as_images(array)
    assert np.array_equal(result, CLEAN)
    assert result.dtype == np.uint8 and result.flags.c_contiguous and result.flags.writeable


@pytest.mark.parametrize("array", [GREY, GREY[..., None], GREY[:, None] / 255])
def test_grey_arrays_fill_all_three_channels(array):
    result, notes = images.as_images(array)
    assert np.array_equal(result, np.stack([GREY] * 3, axis=3))
    assert "grey" in notes[0]


def test_transparent_pixels_are_composited_on_white():
    alpha = GREY[::-1, :, :, None]
    result, notes = images.as_images(np.concatenate([CLEAN, alpha], axis=3))
    assert np.abs(result - (CLEAN * (alpha / 255) + 255 - alpha)).max() < 1
    assert "white" in notes[0]


def test_other_shapes_keep_their_centre():
    result, notes = images.as_images(np.pad(CLEAN, [(0, 0), (0, 0), (9, 10), (0, 0)]))
    assert np.array_equal(result, CLEAN)
    assert "51×32" in notes[0] and "centre-cropped" in notes[1]


def test_resizing_averages_fine_stripes_instead_of_aliasing():
    stripes = np.zeros((1, 96, 96), np.uint8)
    stripes[:, :, ::3] = 255
    assert np.abs(images.as_images(stripes)[0][:, :, 2:-2] - 255 / 3).max() <= 2


@pytest.mark.parametrize(
    ("array", "cure"),
    [
        ((CLEAN - 120.0) / 60, "standardisation"),
        (CLEAN / 127.5 - 1, "standardisation"),
        (CLEAN * 0.9, "0 to 255"),
        (CLEAN.astype(np.int32) * 4, "0 to 255"),
        (CLEAN // 128, "floats from 0 to 1"),
        (np.where(CLEAN == 7, np.nan, CLEAN / 255), "NaN"),
        (CLEAN[:1].astype(str), "not numbers"),
        (CLEAN.reshape(6, -1), "height, width"),
        (CLEAN.reshape(6, -1, 3), "height, width"),
        (CLEAN.reshape(6, 3, -1), "height, width"),
        (CLEAN[0], "height, width"),
        (CLEAN[:, :3], "channels"),
        (np.zeros((2, 8, 8, 8)), "channels"),
        (CLEAN[:0], "at least one"),
        (np.broadcast_to(CLEAN[0], (2_000_001, 32, 32, 3)), "limit"),
    ],
)
def test_ambiguous_arrays_are_told_what_to_pass(array, cure):
    with pytest.raises(Refusal, match=cure):
        images.as_images(array)


@pytest.mark.parametrize(
    ("array", "classes"),
    [
        (np.array([10, -1, 10]), ["-1", "10"]),
        (np.array([[10.0], [9.0], [10.0]]), ["9", "10"]),
        (np.array([True, False, True]), ["False", "True"]),
        (np.array([b"dog", b"cat", b"dog"]), ["cat", "dog"]),
        (np.array(["dog", "cat", "dog"], dtype=object), ["cat", "dog"]),
        (np.array(["\u00e9", "f", "e\u0301"]), ["f", "é"]),
    ],
)
def test_labels_of_any_kind_become_class_numbers(array, classes):
    labels, names = images.as_labels(array, 3)
    assert (labels.tolist(), labels.dtype, names) == ([1, 0, 1], np.int64, classes)


@pytest.mark.parametrize("array", [[0, 1], np.eye(3), [0, 0.5, 1], [0, np.nan, 1], [0, np.inf, 1], ["a", None, "b"]])
def test_ambiguous_labels_are_told_what_to_pass(array):
    with pytest.raises(Refusal, match="Pass"):
        images.as_labels(np.array(array), 3)


def test_an_npz_is_read_whole_or_refused_by_name(tmp_path):
    np.savez_compressed(tmp_path / "good.npz", images=CLEAN)
    np.savez(tmp_path / "pickled.npz", images=np.array([{}]))
    np.save(tmp_path / "single.npy", CLEAN)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "good.npz").read_bytes()[:-99])
    assert np.array_equal(images.read_npz(tmp_path / "good.npz")["images"], CLEAN)
    for name in ("pickled.npz", "single.npy", "cut.npz", "missing.npz"):
        with pytest.raises(Refusal, match=name):
            images.read_npz(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("grey.png", GREY[0]),
        *((f"deep.{kind}", GREY[0].astype(np.uint16) * 257) for kind in ("png", "tif", "pgm")),
        ("wide.tif", GREY[0].astype(np.int32)),
        ("float.tif", GREY[0] / np.float32(255)),
    ],
)
def test_grey_files_of_any_depth_keep_their_tones(tmp_path, name, array):
    assert np.array_equal(read(tmp_path, Image.fromarray(array), name)[0], np.stack([GREY[0]] * 3, axis=2))


def test_cmyk_files_keep_their_colours(tmp_path):
    inks = np.dstack([255 - CLEAN[0], np.zeros((32, 32), np.uint8)])
    assert np.array_equal(read(tmp_path, Image.frombytes("CMYK", (32, 32), inks.tobytes()), "a.tif")[0], CLEAN[0])


def test_a_palette_is_looked_up_and_its_transparent_entry_is_white(tmp_path):
    palette, image = CLEAN[1].reshape(-1, 3)[:256].copy(), Image.fromarray(GREY[0])
    image.putpalette(palette.tobytes())
    palette[GREY[0, 0, 0]] = 255
    assert np.array_equal(read(tmp_path, image, "a.png", transparency=int(GREY[0, 0, 0]))[0], palette[GREY[0]])


@pytest.mark.parametrize(("name", "tolerance"), [("a.png", 0), ("a.tif", 0), ("a.jpg", 5)])
def test_exif_rotation_is_applied(tmp_path, name, tolerance):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    options = {"quality": 100, "subsampling": 0} if tolerance else {}
    pixels, notes = read(tmp_path, Image.fromarray(np.rot90(CLEAN[0])), name, exif=exif, **options)
    assert np.abs(pixels.astype(int) - CLEAN[0]).max() <= tolerance
    assert "EXIF" in notes


def test_a_large_jpeg_comes_out_close_to_a_full_decode(tmp_path):
    pixels, notes = read(tmp_path, Image.fromarray(CLEAN[0]).resize((1024, 1024)), "a.jpg")
    with Image.open(tmp_path / "a.jpg") as image:
        assert np.abs(pixels.astype(int) - np.asarray(image.resize((32, 32)))).mean() < 2
    assert "resized to 32×32" in notes


def test_an_image_over_the_pixel_limit_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(Refusal, match=r"huge\.png.*limit"):
        read(tmp_path, Image.fromarray(CLEAN[0]), "huge.png")


def test_twelve_bits_kept_in_sixteen_are_refused_and_not_read_as_black(tmp_path):
    twelve = np.random.default_rng(0).integers(0, 4096, (2, 32, 32)).astype(np.uint16)
    Image.fromarray(twelve[0]).save(tmp_path / "scan.png")
    for read in (lambda: images.as_images(twelve), lambda: images.read_files([tmp_path / "scan.png"], ["scan.png"])):
        with pytest.raises(Refusal, match="at most 14 bits"):
            read()
