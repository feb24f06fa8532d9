from pathlib import Path

import pytest

from equalbits import cli
from equalbits.study import study_file

CLEAN = """\
seeds: [7]
data: images.npz
training: {rate: 0.001}
arms:
  TOPK@16: {options: {top: 2, unsent: 1.5}}
  LAB: {}
"""


def load(content):
    Path("mine.yml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return study_file.load(Path("mine.yml"))


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("0.001", "1e-3").replace("1.5", "15e-1"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("[7]", "7"),
        CLEAN.replace("[7]", "007"),
        CLEAN.replace("LAB: {}", "LAB:") + "title:\nnetwork:\npreregistration: null",
        "---\n# a comment\n" + CLEAN + "primary: TOPK@16, LAB\n\n",
    ],
)
def test_a_study_as_people_type_it_is_the_clean_study(workshop, typed):
    assert load(typed) == load(CLEAN)


def test_names_stay_text(workshop):
    study = load("seeds: 1\narms:\n  no: {codec: LAB}\n  007: {codec: LAB}\n  1e3: {codec: LAB}\nprimary: [007, no]")
    assert (list(study.arms), study.primary) == (["no", "007", "1e3"], ["007", "no"])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.replace("seeds", "seed"), "seed: unknown key; did you mean seeds"),
        (CLEAN.replace("rate", "epoch"), "training.epoch: unknown key; did you mean epochs"),
        (CLEAN.replace("options", "option"), "arms.TOPK@16.option: unknown key; did you mean options"),
        (CLEAN.replace("top:", "tops:"), "Arm TOPK@16: there is no option `tops`; it takes top, depth"),
        (CLEAN.replace("top: 2", "top: two"), "Arm TOPK@16: option `top`: input should be a valid integer"),
        (CLEAN + "  LAB-full: {options: {head: dense}}", "the name says a full head"),
        (CLEAN + "  LAB-distilled:", "it is not distilled; add `training: {distil: 0.7}`"),
        (CLEAN + "epochs: 1", "epochs: unknown key; put it under network or training"),
        (CLEAN.replace("[7]", "1-3"), "write it as in `seeds: [1, 2, 3]`"),
        (CLEAN + "  BOT@32: {cap: 64}", "arms.BOT@32.cap: the name says 32 bits"),
        (CLEAN + "  RAW@8: {training: {adversary: 1}}", "Arm RAW@8: its training options need a `forward`"),
        (CLEAN + "seeds: 8", "line 7: seeds is there twice; remove one"),
        (CLEAN + "  LAB:", "line 7: LAB is there twice"),
        (CLEAN.replace("[7]", "[7, 8, 07]"), "seeds: 7 is there twice"),
        (CLEAN.replace("top: 2", "top: 2, depth: 10"), "Arm TOPK@16: its format takes 17 bits, over its cap of 16"),
        (CLEAN + "primary: [LAB, BOT@64]", "primary: BOT@64 is not an arm; add it, or use one of TOPK@16, LAB"),
        (CLEAN + "  NEW@8:", "Arm NEW@8: there is no codec 'NEW'"),
        (CLEAN + "  NEW@8: {codec: gone.py:New}", "Arm NEW@8: FileNotFoundError"),
        (CLEAN + "  lab: {codec: LAB}", "LAB and lab would share their files"),
        (CLEAN + "  =1+1: {codec: LAB}", "does not start with ="),
        (CLEAN + "  BOT@99999999:", "arms.BOT@99999999.cap: input should be less than or equal to 131072"),
        (CLEAN + "attackers: [Decoder]", "Attacker Decoder: there is no attacker 'Decoder'"),
        (CLEAN + "attackers: {MLP: {arms: LAB}}", "primary: TOPK@16 lacks its attacker"),
        (CLEAN + "max_client_macs: 24000000", "over max_client_macs"),
        (CLEAN.replace("0.001", "fast"), "training.rate: input should be a valid number"),
        (CLEAN.replace("  LAB", "\tLAB"), "line 6"),
        ((CLEAN + "title: é").encode("cp1252"), "Save it as UTF-8"),
        (CLEAN + "title: &loop [*loop]", "alias"),
        ("", "at least `seeds` and `arms`"),
    ],
)
def test_a_wrong_study_is_refused_in_one_line_before_any_training(workshop, capsys, content, words):
    Path("mine.yml").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert cli.main(["run", "mine.yml"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "mine.yml" in line and words in line
    assert not list(workshop.glob("outputs/**/seed-*"))


def test_a_long_message_never_has_the_mlp_as_its_only_attacker_by_default(workshop):
    for study, cheap in ((load(CLEAN), ["MLP", "Ridge"]), (study_file.load(study_file.find("quick")), ["MLP"])):
        names = [[attack.name for attack in study.attacks(99, "LAB", bits)] for bits in (64, 65)]
        assert names == [cheap, [*cheap, "Decoder-S"]]


def test_ones_own_folder_called_flowers_is_not_taken_for_the_named_set(workshop):
    Path("mine.yml").write_text("seeds: 1\narms: [LAB, LOCAL]\ndata: flowers")
    assert study_file.load(Path("mine.yml")).data == "flowers"
    Path("flowers").mkdir()
    study = study_file.load(Path("mine.yml"))
    assert (study.data, study.publishes) == (str(Path("flowers").resolve()), "scores")


def test_a_name_gives_the_head_that_it_names(workshop):
    assert load(CLEAN + "  TOPK@8-separable:").arms["TOPK@8-separable"].options == {"head": "separable"}


def test_only_a_shortened_study_has_a_caveat():
    quick, sealed = (study_file.load(study_file.find(name)) for name in ("quick", "sealed"))
    assert quick.caveat.startswith("Short schedule") and not sealed.caveat
