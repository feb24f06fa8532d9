import io

import numpy as np
import pytest
from PIL import Image
from skimage import data

from equalbits import pictures

PHOTO = np.asarray(Image.fromarray(data.astronaut()).resize((80, 48)))


@pytest.mark.parametrize("kind", pictures.FORMATS)
def test_a_picture_fits_its_cap_and_improves_with_it(kind):
    make, errors, noise = pictures.FORMATS[kind], [], np.random.default_rng(0).integers(0, 256, PHOTO.shape, np.uint8)
    for cap in (make.least, 1000, 4000, 30_000):
        form = make(PHOTO.shape[:2], cap, 80 if cap > 4000 else 32)
        assert all(sum(form.widths[: len(form.write(image))]) <= cap for image in (PHOTO, noise))
        errors.append(np.square(form.read(form.write(PHOTO)) - 1.0 * PHOTO).mean())
    assert errors == sorted(errors, reverse=True) and errors[-1] < errors[0] / 10


@pytest.mark.parametrize(("kind", "options"), [("JPEG", {}), ("WEBP", {"method": 4})])
def test_a_message_opens_to_the_pixels_of_a_real_file_without_carrying_its_header(kind, options):
    form = pictures.FORMATS[kind](PHOTO.shape[:2], 8000, 80)
    fields = form.write(PHOTO)
    files = [io.BytesIO() for _ in range(101)]
    for quality, file in enumerate(files):
        Image.fromarray(PHOTO).save(file, kind, quality=quality, **options)
    same = [file.tell() for file in files if file.getvalue().count(fields[2:].tobytes())]
    assert any(np.array_equal(Image.open(file), form.read(fields)) for file in files)
    assert same[0] - len(fields) == {"JPEG": 623, "WEBP": 20}[kind] and len(fields) > 900


def test_a_jpeg_that_was_cut_short_is_found_out():
    form = pictures.Jpeg(PHOTO.shape[:2], 3000, 40)
    form.check(fields := form.write(PHOTO))
    for kept in (5, 60, len(fields) - 3):
        with pytest.raises(ValueError, match="cut short"):
            form.check(fields[:kept])
