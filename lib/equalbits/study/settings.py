"""What a study is: its seeds, data, arms, attackers and the rule it is read by."""

import os
import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from equalbits.files import Refusal
from equalbits.paths import FORMAT

NAMED = ("cifar10", "cifar100", "svhn", "fashion-mnist", "flowers", "spoken-digits")
SYMMETRIC = ("cifar10", "cifar100", "flowers")
PUBLISHED_SPLIT = 20261110
NETWORK_EPOCHS, ARM_EPOCHS = 30, 15  # the published schedule
MAX_BITS = 2**17
SHORT_MESSAGE = 64  # bits; above this, an MLP finds far less than a convolutional decoder does
SMALLEST_FILE = 200  # bits; no image file is shorter
CAP = re.compile(r"@(\d+)")
VIEWER = "Viewer"  # the attacker that opens a picture; no arm leaks less than it shows
CHEAP = ("MLP", "Ridge")  # the default attackers
FLOORS = ("F0", "FY", "F0-log", "FY-log")


def _listed(value: Any) -> Any:
    """One value, or several with commas between them, may stand for a list."""
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _keyed(value: Any) -> Any:
    """A list of names stands for those names with nothing said of them."""
    if isinstance(value, dict):
        return {name: kind or None for name, kind in value.items()}
    names = _listed(value)
    return dict.fromkeys(_distinct(names)) if all(isinstance(name, str) for name in names) else value


def _sides(value: Any) -> Any:
    """One number is the side of a square, and `96x128` is a height and a width."""
    sides = re.split("[x×,]", str(value)) if isinstance(value, str | int) else value
    return sides * 2 if isinstance(sides, list) and len(sides) == 1 else sides


def _distinct(values: list) -> list:
    if repeated := [value for value in values if values.count(value) > 1]:
        raise ValueError(f"{repeated[0]} is there twice; remove one")
    return values


def _name(name: str) -> str:
    # A spreadsheet would run a cell that starts with = + - or @ as a formula.
    if not name or len(name) > 60 or name[0] in "=+-@" or not name.isprintable():
        raise ValueError("a name has 1 to 60 printable characters and does not start with = + - or @; rename it")
    return unicodedata.normalize("NFC", name)


def _beside(path: str, info: ValidationInfo) -> str:
    """Paths in a study file are relative to that file."""
    return str((info.context["folder"] / Path(path).expanduser()).resolve()) if info.context else path


def _source(source: str, info: ValidationInfo) -> str:
    name = source.lower().replace("cifar-", "cifar")
    # People have folders of their own that are called flowers.
    own = name in NAMED[-2:] and info.context and Path(_beside(source, info)).exists()
    return name if name in NAMED and not own else _beside(source, info)


def _class(reference: str, info: ValidationInfo) -> str:
    file, _, name = reference.rpartition(":")
    return f"{_beside(file, info)}:{name}" if file else name


def _model(reference: str) -> str:
    if not (reference.startswith("timm/") or ":" in reference):
        raise ValueError("write a model as timm/NAME or file.py:function")
    return reference


Name = Annotated[str, AfterValidator(_name)]
Class = Annotated[str, AfterValidator(_class)]
Model = Annotated[Class, AfterValidator(_model)]
Epochs = Annotated[int, Field(ge=0, le=10_000)]
Side = Annotated[int, Field(ge=16, le=1024)]
SeedNumber = Annotated[int, Field(ge=0, lt=2**63)]
Names = Annotated[list[Name], BeforeValidator(_listed)]
Pair = Annotated[Names, Field(min_length=2, max_length=2), AfterValidator(_distinct)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, validate_default=True)


class NetworkSettings(Settings):
    epochs: Epochs = Field(NETWORK_EPOCHS, ge=1)
    model: Model | None = None
    cut: int | str = 2
    residual: bool = False

    @model_validator(mode="after")
    def _check_cut(self) -> Self:
        if not self.model and str(self.cut) not in ("1", "2"):
            raise ValueError("the published network has the cuts 1 and 2; for a layer's name, give its `model` too")
        if self.model and self.residual:
            raise ValueError("`residual` is for the published network; remove it or `model`")
        self.cut = str(self.cut) if self.model else int(self.cut)
        return self


class TrainingSettings(Settings):
    epochs: Epochs = ARM_EPOCHS
    rate: float = Field(1e-3, gt=0)
    end_to_end: bool = False
    distil: float = Field(0, ge=0, le=1)
    temperature: float = Field(3, gt=0)
    adversary: float = Field(0, ge=0)
    against: Name | None = None
    decorrelate: float = Field(0, ge=0)
    leak: bool = False


class ArmSettings(Settings):
    codec: Class
    cap: int | None = Field(None, ge=1, le=MAX_BITS)
    options: dict[str, Any] = {}
    candidates: list[dict[str, Any]] = Field([{}], min_length=1, max_length=100)
    like: Name | None = None
    server: Model | None = None
    training: TrainingSettings = TrainingSettings()
    first_seed_only: bool = False
    attacked: bool = True


class AttackerSettings(Settings):
    model: Class
    options: dict[str, Any] = {}
    epochs: Epochs | None = Field(None, ge=1)
    loss: Literal["mse", "log-mse"] = "mse"
    queries: int = Field(0, ge=0, le=64)
    arms: Names | None = None
    over_bits: int | None = Field(None, ge=0)
    first_seed_only: bool = False
    repeats: int = Field(0, ge=0, le=20)
    curve: Annotated[list[Annotated[int, Field(ge=2)]], BeforeValidator(_listed), AfterValidator(_distinct)] = []


class AttackSettings(Settings):
    """One attacker on one arm. Only the role `attack` counts towards leakage."""

    name: str
    attacker: AttackerSettings
    role: Literal["attack", "repeat", "shuffled", "curve"] = "attack"
    pairs: int | None = None
    arm: str = ""

    @property
    def title(self) -> str:
        return f"{self.name} on {self.arm}"

    @property
    def image_sets(self) -> list[str]:
        """The images that it trains on."""
        return ["pairs", *([f"queries-{self.attacker.queries}"] if self.attacker.queries else [])]


class PoolSettings(Settings):
    record: str
    attacker: Name


class Study(Settings):
    name: Name
    title: str = ""
    preregistration: Annotated[str, AfterValidator(_beside)] | None = None
    seeds: Annotated[
        list[SeedNumber], BeforeValidator(_listed), Field(min_length=1, max_length=100), AfterValidator(_distinct)
    ]
    data: Annotated[str, AfterValidator(_source)] = "cifar10"
    attributes: Annotated[str, AfterValidator(_beside)] | None = None
    group: str | None = None
    secrets: Annotated[dict[Name, Literal["category", "number"] | None], BeforeValidator(_keyed)] = Field(
        {}, max_length=20
    )
    size: Annotated[list[Side], BeforeValidator(_sides), Field(min_length=2, max_length=2)] | None = None
    split: SeedNumber | Literal["per-seed"] = PUBLISHED_SPLIT
    task_images: int | None = Field(None, ge=20)
    network: NetworkSettings = NetworkSettings()
    server: Model | None = None
    server_size: Side = 168
    training: TrainingSettings = TrainingSettings()
    arms: dict[Name, ArmSettings] = Field(min_length=2, max_length=200)
    max_client_macs: int | None = None
    attackers: dict[Name, AttackerSettings] = Field(
        {name: AttackerSettings(model=name) for name in CHEAP}, min_length=1, max_length=50
    )
    long_message_attacker: Literal["Decoder-S", "Decoder-L", "Decoder-XS", "none"] | None = None
    leakage: Name = "strongest"
    primary: Pair
    secondary: list[Pair] = []
    rule: Literal["sealed", "replication"] = "sealed"
    interval: Literal["crossed", "images", "two-level"] = "crossed"
    pool: PoolSettings | None = None
    probes: Names = []
    rank: bool = False
    judge: Model | None = None
    judge_epochs: Epochs = 0
    label_arm: Name = "LAB"
    min_dev_accuracy: float | None = Field(None, ge=0, le=1)
    keep_weights: bool = True
    compact_scores: bool = False
    mirror: bool | None = None
    publish: Literal["scores", "pictures", "all"] | None = None
    protocol: Literal["default", "published"] = "default"
    format: int = Field(FORMAT, ge=1, le=FORMAT)

    @classmethod
    def stored(cls, settings: dict[str, Any], code: Path | None = None) -> Self:
        """A study as a run or a record holds it. Format 1 knew only the published protocol."""
        older = {} if "format" in settings else {"format": 1, "protocol": "published"}
        return cls.model_validate(settings | older, context=code and {"folder": code})

    @model_validator(mode="before")
    @classmethod
    def _read_names(cls, study: Any) -> Any:
        """Names give codecs, caps and models by default, and the first two arms are the primary pair."""
        for key in ("arms", "attackers"):
            if isinstance(study.get(key), list | str) and all(isinstance(name, str) for name in study[key]):
                study[key] = {name: {} for name in _distinct(_listed(study[key]))}
        arms: dict = study["arms"] if isinstance(study.get("arms"), dict) else {}
        attackers: dict = study["attackers"] if isinstance(study.get("attackers"), dict) else {}
        for name, arm in arms.items():
            if isinstance(arm, dict):
                arm.setdefault("codec", re.split("[@-]", name)[0])
                if cap := CAP.search(name):
                    arm.setdefault("cap", cap[1])
                shared, own = study.get("training", {}), arm.get("training", {})
                if isinstance(shared, dict) and isinstance(own, dict):
                    arm["training"] = shared | own
        for name, attacker in attackers.items():
            if isinstance(attacker, dict):
                attacker.setdefault("model", name)
        return {"primary": list(arms)[:2]} | study

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        named = {"primary": self.primary, "probes": self.probes, "secondary": [a for p in self.secondary for a in p]}
        named |= {f"attackers.{name}.arms": attacker.arms or [] for name, attacker in self.attackers.items()}
        named |= {f"arms.{name}.like": [arm.like] for name, arm in self.arms.items() if arm.like}
        named["label_arm"] = [] if self.label_arm == "LAB" else [self.label_arm]
        for key, names in named.items():
            if missing := [name for name in names if name not in self.arms]:
                raise ValueError(f"{key}: {missing[0]} is not an arm; add it, or use one of {', '.join(self.arms)}")
        for name, arm in self.arms.items():
            if (named_cap := CAP.search(name)) and int(named_cap[1]) != arm.cap:
                raise ValueError(f"arms.{name}.cap: the name says {named_cap[1]} bits; change one of the two")
            if name in FLOORS:
                raise ValueError(f"arms.{name}: this is the name of a floor; rename the arm")
            if arm.like and (self.arms[arm.like].like or self.arms[arm.like].first_seed_only > arm.first_seed_only):
                raise ValueError(f"arms.{name}.like: name an arm that has no `like` and runs in the same seeds")
            if name in self.primary and (arm.first_seed_only or not arm.attacked):
                raise ValueError(f"primary: {name} must be attacked in every seed; drop first_seed_only and attacked")
        for name, training in ((name, arm.training) for name, arm in self.arms.items() if arm.training.against):
            if training.against not in self.secrets:
                raise ValueError(f"training.against, for {name}: name one of `secrets`")
            if not training.adversary or training.leak:
                raise ValueError(f"training.against, for {name}: add `adversary: 1` beside it, and no `leak`")
        if self.group and self.group.casefold().strip() in map(str.casefold, self.secrets):
            raise ValueError(
                f"secrets: {self.group} is also the `group`, so no probe would meet a tested value while it learns, "
                "and the secret cannot be learned across the split. Group by something else, or drop it"
            )
        if self.judge and self.judge_epochs:
            raise ValueError("judge: give a pretrained `judge` or `judge_epochs`, and not both")
        if self.leakage not in ("strongest", *self.attackers):
            raise ValueError(f"leakage: use strongest or one of {', '.join(self.attackers)}")
        if self.pool and self.pool.attacker not in self.attackers:
            raise ValueError(f"pool.attacker: use one of {', '.join(self.attackers)}")
        return self

    @property
    def published(self) -> bool:
        return self.protocol == "published"

    @property
    def mirrors(self) -> bool:
        """Mirror images count as images only where both are known to be as likely, and of the same class."""
        return self.published or self.data in SYMMETRIC if self.mirror is None else self.mirror

    @property
    def publishes(self) -> str:
        return self.publish or ("all" if self.data in NAMED else "scores")

    @property
    def networks(self) -> dict[str, int]:
        """The epochs of each network to train."""
        return {"network": self.network.epochs} | ({"judge": self.judge_epochs} if self.judge_epochs else {})

    @property
    def chooses(self) -> bool:
        """Whether the first seed picks formats that the others must wait for."""
        return any(len(arm.candidates) > 1 for arm in self.arms.values())

    def among(self, seeds: list[int]) -> list[int]:
        """Some of the study's seeds, in its order."""
        if strangers := [seed for seed in seeds if seed not in self.seeds]:
            raise Refusal(f"{strangers[0]} is not a seed of {self.name}. Use some of {self.seeds}.")
        return [seed for seed in self.seeds if seed in seeds]

    def split_seed(self, seed: int) -> int:
        return seed if self.split == "per-seed" else self.split

    def arms_of(self, seed: int) -> list[str]:
        return [name for name, arm in self.arms.items() if seed == self.seeds[0] or not arm.first_seed_only]

    def attacks(self, seed: int, arm: str, bits: int, pictures: bool = False) -> list[AttackSettings]:
        """Every attack on one arm in one seed, with the first seed's repeats, curves and shuffled control."""
        if not self.arms[arm].attacked:
            return []
        small = self.size == [32, 32] or not (self.size or self.network.model)
        first, decoder = seed == self.seeds[0], self.long_message_attacker or ("Decoder-S" if small else "Decoder-XS")
        chosen = {
            name: attacker
            for name, attacker in self.attackers.items()
            if first or not attacker.first_seed_only
            if (attacker.arms is None and attacker.over_bits is None)
            or arm in (attacker.arms or [])
            or (attacker.over_bits is not None and bits > attacker.over_bits)
        }
        if pictures:  # the cheap ones have no use for so many pixels, and attack them only where they are told to
            chosen = {n: a for n, a in chosen.items() if a.model not in CHEAP or a.arms or n == self.leakage}
            chosen |= {name: self.attackers.get(name, AttackerSettings(model=name)) for name in ("Restorer", VIEWER)}
        if bits > SHORT_MESSAGE and decoder != "none" and all(each.model in CHEAP for each in chosen.values()):
            chosen[decoder] = self.attackers.get(decoder, AttackerSettings(model=decoder))
        if chosen and bits >= SMALLEST_FILE and ":" in self.arms[arm].codec and not self.published:
            chosen.setdefault("Opener", AttackerSettings(model="Opener"))
        runs: list[tuple[str, str, Any, int | None]] = [(name, "", "attack", None) for name in chosen]
        if first and arm in self.primary and chosen:
            control = self.leakage if self.leakage in chosen else runs[0][0]
            if chosen[control].model in ("Restorer", VIEWER):  # these see the picture without learning
                control = "Decoder-XS"
            runs.append((control, "-shuffled", "shuffled", None))
            for name, attacker in chosen.items():
                runs += [(name, f"-{2 + n}", "repeat", None) for n in range(attacker.repeats)]
                runs += [(name, f"-{n}-pairs", "curve", n) for n in attacker.curve]
        known = {"Decoder-XS": AttackerSettings(model="Decoder-XS")} | chosen
        return [
            AttackSettings(name=name + ending, attacker=known[name], role=role, pairs=pairs, arm=arm)
            for name, ending, role, pairs in runs
        ]

    @property
    def caveat(self) -> str:
        """What must be said beside every result of a study on less than the published schedule."""
        arms = min((arm.training.epochs for arm in self.arms.values() if arm.training.epochs), default=ARM_EPOCHS)
        fewer = f"Training uses at most about {self.task_images:,} images." if self.task_images else ""
        if self.network.model or (self.network.epochs >= NETWORK_EPOCHS and arms >= ARM_EPOCHS):
            return fewer
        counts = {"network": self.network.epochs, "arm": arms}
        ours = " and ".join(f"{count} {kind} epoch{'s' * (count != 1)}" for kind, count in counts.items())
        return (
            f"Short schedule: {ours}, where the published study has {NETWORK_EPOCHS} and {ARM_EPOCHS}. {fewer}".strip()
        )

    def code_files(self) -> dict[Path, str]:
        """The user's own model, codec and attacker files, each with something that uses it."""
        users = {f"Arm {name}": arm.codec for name, arm in self.arms.items()}
        users |= {f"Attacker {name}": attacker.model for name, attacker in self.attackers.items()}
        users |= {f"arms.{name}.server": arm.server or "" for name, arm in self.arms.items()}
        users |= {"network.model": self.network.model or "", "server": self.server or "", "judge": self.judge or ""}
        return {Path(reference.rpartition(":")[0]): user for user, reference in users.items() if ":" in reference}

    def code_name(self, path: Path) -> str | None:
        """A path from the folder that holds all of those files, if it lies in that."""
        home = os.path.commonpath([file.parent for file in self.code_files()])
        return path.relative_to(home).as_posix() if path.is_relative_to(home) else None

    def public(self) -> dict[str, Any]:
        """The settings with every path cut to its last part, as runs and records show them."""
        study = self.model_dump(mode="json")
        slots = [
            (study, "data"),
            (study, "attributes"),
            (study, "preregistration"),
            *([(study["pool"], "record")] if self.pool else []),
        ]
        for settings, key in slots:
            settings[key] = settings[key] and Path(settings[key]).name
        slots = [(study["network"], "model"), *((attacker, "model") for attacker in study["attackers"].values())]
        slots += [
            (study, "server"),
            (study, "judge"),
            *((arm, key) for arm in study["arms"].values() for key in ("codec", "server")),
        ]
        for settings, key in slots:
            if ":" in (settings[key] or ""):
                settings[key] = self.code_name(Path(settings[key]))
        return study
