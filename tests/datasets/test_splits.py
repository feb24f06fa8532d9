import numpy as np

import tiny
from equalbits import datasets
from equalbits.datasets.splits import Data, thinned


def test_fewer_task_images_leave_the_other_splits_alone(workshop):
    tiny.save_images("images.npz", classes=3, each=60)
    whole, fewer, more = (Data(datasets.load("images.npz"), 1, task_images=count) for count in (None, 30, 10**6))
    assert np.bincount(fewer.task.labels).tolist() == [10, 10, 10] and more.digest == whole.digest != fewer.digest
    assert {image.tobytes() for image in fewer.task.images} < {image.tobytes() for image in whole.task.images}
    assert all(np.array_equal(fewer.images(part), whole.images(part)) for part in ("dev", "aux", "test"))


def test_thinning_keeps_a_rare_class():
    labels = np.r_[np.zeros(1000, int), 1]
    assert np.bincount(labels[thinned(np.arange(1001), labels, 20)]).tolist() == [20, 1]
