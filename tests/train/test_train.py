import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import tiny
from equalbits.datasets.splits import Split
from equalbits.files import Refusal
from equalbits.models import published
from equalbits.models.split import Standardise
from equalbits.train import Job, Loader, Recipe, device, seeded, train


def regression(name, recipe, dropout=0.0, **more):
    with seeded(name):
        model = device.place(nn.Sequential(nn.Dropout(dropout), nn.Linear(3, 1)))
    return Job(name, model, recipe, None, lambda x, y: functional.mse_loss(model(x).float(), y), **more)


def lessons(jobs, seen=None):
    x = device.resident(torch.linspace(-1, 1, 30).view(10, 3))

    def feed(rows, noise):
        if seen is not None:
            seen.append(rows.tolist())
        return x[rows], x[rows].sum(1, keepdim=True)

    loader = Loader("lessons", 10, feed)
    for job in jobs:
        job.capturable, job.loader = seen is None, loader
    return jobs, x


@pytest.mark.parametrize(
    ("name", "stock"),
    [
        ("sgd", lambda weights: torch.optim.SGD(weights, momentum=0.9, nesterov=True, weight_decay=0.1)),
        ("adam", lambda weights: torch.optim.Adam(weights, weight_decay=0.1)),
        ("adamw", lambda weights: torch.optim.AdamW(weights, weight_decay=0.1)),
    ],
)
def test_the_loop_takes_the_steps_of_a_plain_loop(name, stock, monkeypatch):
    monkeypatch.setattr(device, "has_bf16", lambda: False)
    job, seen = regression("a", Recipe(name, epochs=5, rate=0.05, decay=0.1, warm_up=2, batch=4)), []
    plain, (jobs, x) = copy.deepcopy(job.model), lessons([job], seen)
    assert list(train(jobs, 0)) == [job]
    assert len(seen) == 10 and all(len(set(seen[n] + seen[n + 1])) == 8 for n in range(0, 10, 2))
    optimiser = stock(plain.parameters())
    for step, rows in enumerate(seen):
        share = (step + 1) / 4 if step < 4 else (1 + math.cos(math.pi * (step - 4) / 6)) / 2
        optimiser.param_groups[0]["lr"] = 0.05 * share
        optimiser.zero_grad()
        functional.mse_loss(plain(x[rows]), x[rows].sum(1, keepdim=True)).backward()
        optimiser.step()
    torch.testing.assert_close(job.model.state_dict(), plain.state_dict())


def test_the_short_last_batch_can_be_kept():
    seen = []
    list(train(lessons([regression("a", Recipe("adam", 1, 0.1, batch=4, drop_last=False))], seen)[0], 0))
    assert [len(rows) for rows in seen] == [4, 4, 2] and sorted(np.concatenate(seen)) == list(range(10))


def test_a_job_does_not_depend_on_which_others_share_its_batches():
    dropout = 0.5 if device.device().type == "cpu" else 0  # a GPU has one stream of random numbers
    alone, together = (regression("a", Recipe("adam", 4, 0.1, batch=4), dropout) for _ in range(2))
    other = regression("b", Recipe("adam", 2, 0.1, batch=4), dropout)
    assert list(train(lessons([alone])[0] + lessons([other, together])[0], 3)).count(other) == 1
    assert torch.equal(alone.model[1].weight, together.model[1].weight)


def test_the_best_of_the_inspected_epochs_is_kept():
    weights, losses = [], iter([3.0, 1.0, 1.0])

    def dev_loss():
        weights.append(job.model[1].weight.clone())
        return next(losses)

    job = regression("a", Recipe("adam", 6, 0.1, batch=4, select_every=2), dev_loss=dev_loss)
    list(train(lessons([job])[0], 0))
    assert job.history["dev_loss"] == [[2, 3], [4, 1], [6, 1]]
    assert torch.equal(job.model[1].weight, weights[1]) and not torch.equal(weights[1], weights[2])


def test_a_loss_that_is_not_finite_stops_the_job_by_name():
    with pytest.raises(Refusal, match="loss of runaway was NaN"):
        list(train(lessons([regression("runaway", Recipe("sgd", 9, 1e30, batch=4))])[0], 0))


def test_a_loss_that_diverges_stops_the_job_by_name():
    with pytest.raises(Refusal, match="runaway diverged"):
        list(train(lessons([regression("runaway", Recipe("adam", 1, 1e4, batch=4))])[0], 0))


def test_augmentation_gives_every_padded_crop_and_its_mirror_image():
    images, labels = tiny.images(2, 1)
    padded = np.pad(images[1], ((4, 4), (4, 4), (0, 0)))
    crops = [padded[top : top + 32, left : left + 32] for top in range(9) for left in range(9)]
    rows, noise = device.resident(np.ones(162, int)), device.resident(np.arange(162) + 1000)
    drawn, their_labels = published.augmented("", Split(images, labels), mirror=True).batch(rows, noise)
    assert {image.tobytes() for image in drawn.cpu().numpy()} == {c[:, ::s].tobytes() for c in crops for s in (1, -1)}
    assert (their_labels == 1).all()


def test_inputs_are_standardised_with_the_population_sd():
    images, layer = tiny.images()[0], Standardise()
    layer.fit(images)
    expected = (images - images.mean((0, 1, 2))) / images.std((0, 1, 2))
    assert np.allclose(layer(torch.from_numpy(images)).permute(0, 2, 3, 1), expected, atol=1e-5)
