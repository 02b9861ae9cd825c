"""Generates random Python types, and a value of each, from a seed, so that another process can repeat them."""

import dataclasses
import enum
import ipaddress
import itertools
import random
import re
import sys
import uuid
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import pydantic as p
from pydantic.alias_generators import to_camel, to_pascal
from typing_extensions import TypedDict

from interlock.contracts import Toolbox
from interlock.contracts.values import canonical_digest
from interlock.services.adapters.python.adapter import PythonAdapter
from interlock.services.adapters.python.results import ResultType


class TypeCase(NamedTuple):
    """A type annotation, and a function that makes a value of that type."""

    annotation: Any
    make: Callable[[], Any]


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Size(enum.Enum):
    A4 = (210, 297)
    DUE = date(2026, 1, 1)


class Right(enum.Flag):
    READ = 1
    WRITE = 2


class Point(p.BaseModel, frozen=True):
    x: int
    label: str = "origin"


class Cat(p.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(p.BaseModel):
    kind: Literal["dog"] = "dog"
    tricks: set[str] = p.Field(default_factory=set)


class Tree(p.BaseModel):
    tag: bytes
    below: list["Tree"] = []


TEXTS = ["", "a", "Zoë", "two words", "a,b", "[1]", "None", "12", "1h", "abcd", "interlock:base64:/w=="]
BYTES = [b"", b"plain", b"\xff\x00\xfe", b"a\x00", "é".encode(), b"abcd", b"interlock:base64:/w=="]
SPANS = [timedelta(0), timedelta(days=400, microseconds=1), timedelta(seconds=-1.5), timedelta(hours=1)]
NAIVE = [datetime(2026, 1, 1), datetime(2026, 3, 29, 2, 30, 1, 123456), datetime(1969, 12, 31, 23, 59)]
AWARE = [each.replace(tzinfo=zone) for each in NAIVE for zone in (UTC, timezone(timedelta(hours=5, minutes=30)))]
DECIMALS = [Decimal(each) for each in ("0", "19.99", "-1000.00", "1234567890.123456789012", "1E+30")]

KEYS = [
    (str, TEXTS),
    (int, [0, -7, 8, 2**53 - 1]),
    (float, [0.1, -2.5, 1e22, 3.0]),
    (bool, [True, False]),
    (bytes, BYTES),
    (Decimal, DECIMALS),
    (date, [date(2026, 2, 28), date(1970, 1, 2)]),
    (datetime, NAIVE + AWARE),
    (time, [time(0), time(23, 59, 59, 999999), time(12, tzinfo=UTC)]),
    (timedelta, SPANS),
    (uuid.UUID, [uuid.UUID(int=5), uuid.UUID(int=2**127)]),
    (Path, [Path("a/b.txt"), Path("/")]),
    (Colour, list(Colour)),
    (Level, list(Level)),
    (Literal[1, "two"], [1, "two"]),
    (int | None, [None, 3]),
    (tuple[int, str], [(n, text) for n, text in enumerate(TEXTS)]),
    (frozenset[str], [frozenset(), frozenset("xyz")]),
    (Point, [Point(x=1), Point(x=2, label="a,b")]),
    (ipaddress.IPv4Address, [ipaddress.IPv4Address("192.0.2.1")]),
]
MEMBERS = [
    *KEYS,
    (p.SecretStr, [p.SecretStr(each) for each in TEXTS]),
    (p.SecretBytes, [p.SecretBytes(each) for each in BYTES]),
    (p.Secret[date], [p.Secret[date](date(2000, 1, 1))]),
    (p.HttpUrl, [p.HttpUrl("https://example.com"), p.HttpUrl("https://example.com/a?b=c")]),
    (p.AwareDatetime, AWARE),
    (p.NaiveDatetime, NAIVE),
    (Size, list(Size)),
    (Right, [Right.READ, Right.READ | Right.WRITE]),
    (Literal[Colour.RED], [Colour.RED]),
    (p.StrictInt, [0, 5]),
    (Annotated[bytes, p.Field(max_length=3)], [b"\xff\xfe\xfd"]),
    (Fraction, [Fraction(1, 3)]),
    (complex, [1 + 2j]),
    (re.Pattern, [re.compile("a+")]),
    (int | str, [1, "1"]),
    (date | datetime, [date(2026, 1, 1), NAIVE[1]]),
    (Decimal | None, [None, *DECIMALS]),
    (Annotated[str, p.AfterValidator(str.upper)], ["A", "BC"]),
    (Annotated[int, p.PlainSerializer(str, return_type=str)], [1, 2**60]),
    (Annotated[int, p.PlainSerializer(hex), p.BeforeValidator(lambda v: int(v, 16) if type(v) is str else v)], [255]),
    (Annotated[frozenset[str], p.WrapSerializer(lambda v, handler: handler(v))], [frozenset("pqrs")]),
]
LEAVES = [
    *MEMBERS,
    (None, [None]),
    (Any, [None, 1, "a", {"k": [1.5, True]}]),
    (p.JsonValue, [None, [1, {"a": "b"}]]),
    (Cat | Dog, [Cat(), Dog(tricks={"sit", "beg", "roll"})]),
    (Annotated[Cat | Dog, p.Field(discriminator="kind")], [Cat(lives=1), Dog(tricks={"sit", "beg"})]),
    (Tree, [Tree(tag=b"\xff", below=[Tree(tag=b"a")])]),
]
OPTIONS = [
    {"strict": True},
    {"frozen": True},
    {"extra": "forbid"},
    {"extra": "allow"},
    {"alias_generator": to_camel},
    {"alias_generator": p.AliasGenerator(validation_alias=to_camel, serialization_alias=to_pascal)},
    {"validate_by_name": True},
    {"validate_default": True},
    {"revalidate_instances": "always"},
    {"ser_json_bytes": "base64"},
    {"ser_json_bytes": "hex", "val_json_bytes": "hex"},
    {"val_json_bytes": "base64"},
    {"ser_json_timedelta": "float"},
    {"ser_json_temporal": "seconds"},
    {"ser_json_temporal": "milliseconds"},
    {"ser_json_inf_nan": "strings"},
    {"defer_build": True},
]


class TypeGenerator:
    """Builds random nested types from a seed."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = (f"Type{n}" for n in itertools.count())

    def leaf(self, table):
        annotation, values = self.random.choice(table)
        return TypeCase(annotation, lambda: self.random.choice(values))

    def several(self, kind):
        return [kind.make() for _ in range(self.random.randrange(4))]

    def kind(self, depth=3):
        if depth == 0 or self.random.random() < 0.15:
            return self.leaf(LEAVES)
        makers = [self.sequence, self.set, self.mapping, self.tuple, self.root, self.record, self.model, self.model]
        return self.random.choice(makers)(depth - 1)

    def sequence(self, depth):
        item = self.kind(depth)
        annotation, make = self.random.choice([(list, list), (Sequence, list), (deque, deque)])
        return TypeCase(annotation[item.annotation], lambda: make(self.several(item)))

    def set(self, depth):
        member, make = self.leaf(MEMBERS), self.random.choice([set, frozenset])
        return TypeCase(make[member.annotation], lambda: make(self.several(member)))

    def mapping(self, depth):
        key, item = self.leaf(KEYS), self.kind(depth)
        if self.random.random() < 0.1:
            return TypeCase(Counter[key.annotation], lambda: Counter(self.several(key)))
        annotation, make = self.random.choice([(dict, dict), (Mapping, dict), (OrderedDict, OrderedDict)])
        return TypeCase(
            annotation[key.annotation, item.annotation], lambda: make({k: item.make() for k in self.several(key)})
        )

    def tuple(self, depth):
        one, other = self.kind(depth), self.kind(depth)
        named = NamedTuple(next(self.names), [("one", one.annotation), ("other", other.annotation)])  # noqa: UP014
        return self.random.choice(
            [
                TypeCase(tuple[one.annotation, other.annotation], lambda: (one.make(), other.make())),
                TypeCase(tuple[one.annotation, ...], lambda: tuple(self.several(one))),
                TypeCase(named, lambda: named(one.make(), other.make())),
            ]
        )

    def root(self, depth):
        content = self.kind(depth)
        root = p.RootModel[content.annotation]
        return TypeCase(root, lambda: root.model_construct(content.make()))

    def record(self, depth):
        fields = {name: self.kind(depth) for name in ("first_field", "second")}
        annotations = {name: each.annotation for name, each in fields.items()}
        plain = dataclasses.make_dataclass(next(self.names), annotations.items())
        cls = self.random.choice([plain, TypedDict(next(self.names), annotations)])
        return TypeCase(cls, lambda: cls(**{name: each.make() for name, each in fields.items()}))

    def model(self, depth):
        config = {key: value for each in self.random.sample(OPTIONS, 2) for key, value in each.items()}
        fields = {name: self.kind(depth) for name in ("first_field", "second")}
        if self.random.random() < 0.2:
            fields["parsed"] = TypeCase(p.Json[list[int]], lambda: [1, 2])
        if self.random.random() < 0.2 and not {"ser_json_bytes", "val_json_bytes"} & config.keys():
            fields["encoded"] = self.leaf([(p.Base64Bytes, BYTES)])
        base = self.random.choice([p.BaseModel, _Computed, _WithBeforeValidator])
        declared = {name: (each.annotation, self.field(name, each)) for name, each in fields.items()}
        cls = p.create_model(next(self.names), __base__=base, __cls_kwargs__=config, **declared)
        if config.get("revalidate_instances") and {"parsed", "encoded"} & fields.keys():
            return self.model(depth)
        cls.model_rebuild()

        def make():
            model = cls.model_construct()
            vars(model).update({name: each.make() for name, each in fields.items()})
            return model

        return TypeCase(cls, make)

    def field(self, name, kind):
        naming = [
            {},
            {},
            {"alias": f"{name}Alias"},
            {"serialization_alias": f"{name}Out"},
            {"validation_alias": f"{name}In", "serialization_alias": f"{name}Out"},
            {"validation_alias": p.AliasChoices(f"{name}A", f"{name}B")},
            {"validation_alias": p.AliasPath("nested", name, 0)},
            {"exclude": True},
        ]
        has_default = self.random.random() < 0.3 and name not in ("parsed", "encoded")
        return p.Field(**self.random.choice(naming), **({"default": kind.make()} if has_default else {}))


class _Computed(p.BaseModel):
    @p.computed_field
    def letters(self) -> set[str]:
        return set("abcdef")


class _WithBeforeValidator(p.BaseModel):
    @p.model_validator(mode="before")
    @classmethod
    def pass_on(cls, data):
        return data


def example(seed):
    """Returns a random annotation and a value of that type."""
    kind = TypeGenerator(seed).kind()
    return kind.annotation, kind.make()


def echo(annotation, returned, received):
    """Returns an effect that takes and returns one type, with a rollback that takes the same type.

    Both functions append their argument to `received`.
    """

    async def call(value):
        received.append(value)
        return returned

    async def undo(receipt):
        received.append(receipt)

    call.__annotations__, undo.__annotations__ = {"value": annotation, "return": annotation}, {"receipt": annotation}
    effect = Toolbox().effect("values.echo")(call)
    effect.rollback(undo)
    return PythonAdapter(effect)


def digest(seed):
    annotation, value = example(seed)
    return canonical_digest(ResultType(annotation).result(value))


if __name__ == "__main__":
    print(*(digest(seed) for seed in range(int(sys.argv[1]))))
