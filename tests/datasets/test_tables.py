"""Labels and groups from a table."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tiny
from equalbits import cli, datasets, files
from equalbits.analysis import tables
from equalbits.datasets import groups
from equalbits.datasets.splits import Data
from equalbits.files import Refusal

IMAGES, LABELS = tiny.images(2, 36)
PEOPLE = np.arange(72) % 9  # each has images of both classes
CLASSES = ["007", "NA"]
CLEAN = "file,label,person\n" + "".join(
    f"{CLASSES[c]}/{n}.png,{CLASSES[c]},p{PEOPLE[n]}\n" for n, c in enumerate(LABELS)
)


@pytest.fixture
def load(workshop):
    for row, label in enumerate(LABELS):
        Path("photos", CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGES[row]).save(f"photos/{CLASSES[label]}/{row}.png")

    def load(text, beside=False):
        Path(table := "beside.csv" if beside else "photos/table.csv").write_bytes(
            text if isinstance(text, bytes) else text.encode()
        )
        return (
            datasets.load("photos", attributes=table, group="person")
            if beside
            else datasets.load(table, group="person")
        )

    return load


def people(images):
    return {PEOPLE[(image == IMAGES).all((1, 2, 3)).argmax()] for image in images}


@pytest.mark.parametrize("form", ["table", "attributes", "npz"])
def test_a_person_stays_on_one_side_of_every_split(load, form):
    np.savez("a.npz", images=IMAGES, labels=LABELS, person=PEOPLE)
    dataset = datasets.load("a.npz", group="person") if form == "npz" else load(CLEAN, form == "attributes")
    data = Data(dataset, 1)
    sides = [people(split.images) for split in (data.task, data.dev, data.aux, data.test)]
    assert all(sides) and sum(map(len, sides)) == 9 and len(sides[0]) >= 5
    assert form == "npz" or dataset.classes == CLASSES


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        "sep=\t\nMy photos\n\n" + CLEAN.replace(",", "\t") + "\t\t\n\n",
        CLEAN.replace("file,label,person", " File ,LABEL,Person,,").replace(",p3", ", P3 ").replace("/", "\\"),
        CLEAN.replace("\n", "\r").replace(",NA,", ',"NA",').replace("007/", "./007/"),
        "file,label,person\n" + "".join(CLEAN.splitlines(True)[:0:-1] * 2),
    ],
)
def test_a_table_as_people_save_it_is_the_clean_table(load, saved):
    ours, clean = load(saved), load(CLEAN)
    assert all(np.array_equal(value, vars(clean)[name]) for name, value in vars(ours).items() if name != "columns")


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (CLEAN + "gone.png,NA,p1", "line 74: these files are not there"),
        (CLEAN + "007/0.png,NA,p0", "lines 2 and 74: 007/0.png has two rows"),
        (CLEAN.replace("1.png,007", "1.png,", 1), "line 3: these files have no label"),
        (CLEAN.replace("71.png,NA", "71.png,na"), "line 73: 'na' and 'NA' may be one class"),
        (CLEAN.replace("p4", "Smith, Ada", 1), "line 6: this row has more cells"),
        (CLEAN.replace("p4", '"Ada', 1), "stray quote"),
        (CLEAN.replace("person", "who"), "no column person. It has file, label, who"),
        (CLEAN.replace("file", "path"), "no header with a column `file`"),
        (CLEAN.replace("p4", "é").encode("cp1252"), "Save it as CSV UTF-8"),
    ],
)
def test_a_wrong_table_is_refused_by_its_line(load, saved, words):
    with pytest.raises(Refusal, match=words):
        load(saved)


def test_attributes_that_do_not_fit_their_folder_are_refused(load):
    for saved, words in ((CLEAN + "a.png,,p1", "not in photos"), (CLEAN.replace(",NA,", ",cat,"), "folders' names")):
        with pytest.raises(Refusal, match=words):
            load(saved, beside=True)


@pytest.mark.parametrize("seed", range(5))
def test_uneven_groups_are_dealt_near_their_shares_of_every_class(seed):
    rng = np.random.default_rng(seed)
    together, labels = groups.of_values(rng.geometric(0.004, 3000)), rng.choice(3, 3000, p=[0.6, 0.3, 0.1])
    pieces = groups.deal(rng.permutation(np.unique(together)), together, labels, shares := (0.7, 0.1, 0.2))
    assert sum(len(np.unique(together[rows])) for rows in pieces) == len(np.unique(together))
    found = np.array([np.bincount(labels[rows]) for rows in pieces]) / np.bincount(labels)
    assert np.abs(found - np.array(shares)[:, None]).max() < 0.02


def test_a_run_keeps_the_file_of_each_scored_row_and_its_record_does_not(load):
    load(CLEAN)
    Path("mine.yml").write_text(
        "seeds: 1\ndata: photos/table.csv\ngroup: Person\nnetwork: {epochs: 1}\ntraining: {epochs: 1}\n"
        "arms: [TOPK@8, LAB]\nattackers: {MLP: {epochs: 1}}"
    )
    run = tiny.run_here("mine.yml")
    names = files.read_json(run.folder / "test_files.json")
    assert np.array_equal(
        [np.asarray(Image.open(f"photos/{name}")) for name in names], run.data(run.study.split).test.images
    )
    assert len(tables.load_seeds(run.folder)[0]["groups"]) == len(names)
    assert cli.main(["seal", "mine.yml", "--to", "kept"]) == 0 and not Path("kept/test_files.json").exists()
