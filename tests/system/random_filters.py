"""A table with awkward values of every type that a filter can compare, and random filters on it."""

import dataclasses
import json
import random

from tests.harness import Database

SPECIALS = ["NaN", "Infinity", "-Infinity"]
INTEGERS = ["0", "1", "-1", "2", "-5", "9", "10", "-10", "100", "32767", "-32768"]
LARGE = ["16777216", "16777217", "2147483647", "-2147483648"]
HUGE = ["9007199254740992", "9007199254740993", "9223372036854775807", "-9223372036854775808"]
FRACTIONS = [
    "0.1",
    "-0.1",
    "0.10",
    "1.0",
    "1.5",
    "-1.50",
    "-0.0",
    "10.00",
    "0.30000000000000004",
    "1e-7",
    "1e20",
]
NUMBERS = INTEGERS + LARGE + HUGE + FRACTIONS + ["1e-45", "3.4e38", "0.10000000149011612"]
DATES = [
    "2024-03-10",
    "2024-03-11",
    "1999-12-31",
    "0001-01-01",
    "0001-12-31 BC",
    "0044-03-15 BC",
    "12000-01-01",
]
DATES += ["0044-11-01 BC", "infinity", "-infinity", "epoch"]
TIMES = [*DATES, "2024-03-10 00:00:00.000001", "2024-03-10 07:30:00.5", "2024-03-10 07:30:00.25"]
TIMES += ["2024-03-10 02:30:00.5-05", "2024-03-11 05:45+05:45", "2024-03-10 03:30 America/New_York"]
TIMES += ["2024-03-10T23:59:60Z", "0044-03-15 12:00+02 BC"]
STRINGS = [
    "",
    " ",
    "a",
    "a ",
    "a  ",
    "a\t",
    "A",
    "ab",
    "abab",
    "b",
    "é",
    "aéb",
    "😀",
    "a%",
    "a_b",
    "a\\",
    "it's",
]
STRINGS += ["1", "1.0", "true", "null", '"\n\x01']
UUIDS = ["00000000-0000-0000-0000-000000000000", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"]
UUIDS += ["{a0eebc999c0b4ef8bb6d6bb9bd380a11}", "90eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]
MOODS = ["sad", "ok", "it's fine"]
KEYS = ["a", "b", "", 'é"\n']
JSON_SCALARS = ["null", "true", "1", "1.0", "10", "-0.50", "1e30", "0.1000000000000000000001", '"1.0"', '"1"']
JSON_SCALARS += ['"a"', '"],}"', '"null"', json.dumps('"\n\x01'), json.dumps("a\\"), json.dumps("😀")]
JSONS = [*JSON_SCALARS, "[]", "{}", "[1.0]", "[1]", '{"a": 1.00}', '{"a": 1}', '{"b": [], "a": "a"}']


@dataclasses.dataclass(frozen=True)
class Family:
    """Types that compare with each other: {column: (type, its values)}, and what literals to try."""

    columns: dict[str, tuple[str, list[str]]]
    casts: list[str]
    is_ordered: bool = True


FAMILIES = {
    "number": Family(
        {
            "small": ("smallint", INTEGERS),
            "whole": ("integer", INTEGERS + LARGE),
            "big": ("bigint", INTEGERS + LARGE + HUGE),
            "exact": ("numeric", NUMBERS + SPECIALS),
            "single": ("real", NUMBERS + SPECIALS),
            "wide": ("double precision", NUMBERS + SPECIALS),
            "level": ("public.level", NUMBERS + SPECIALS),
        },
        ["integer", "bigint", "numeric", "numeric(30, 1)", "real", "double precision"],
    ),
    "time": Family(
        {
            "day": ("date", [*DATES, "5874897-12-31"]),
            "stamp": ("timestamp", TIMES),
            "moment": ("timestamptz", TIMES),
        },
        ["date", "timestamp", "timestamptz", "timestamp(0) with time zone"],
    ),
    "string": Family(
        {
            "words": ("text", STRINGS),
            "bytes": ('text collate "C"', STRINGS),
            "bounded": ('varchar(9) collate "C"', STRINGS),
            "padded": ('char(4) collate "C"', STRINGS),
            "label": ("public.label", STRINGS),
        },
        ["text", "varchar", "varchar(1)", "char", "char(3)", "bpchar"],
    ),
    "boolean": Family({"flag": ("boolean", ["t", "no"]), "other": ("boolean", ["on", "0"])}, ["boolean"]),
    "uuid": Family({"device": ("uuid", UUIDS), "owner": ("uuid", UUIDS)}, ["uuid"]),
    "enum": Family({"mood": ("public.mood", MOODS), "was": ("public.mood", MOODS)}, ["public.mood"], False),
    "jsonb": Family({"tags": ("jsonb", JSONS), "fields": ("jsonb", JSONS)}, ["jsonb"], False),
}


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def random_json(chance: random.Random, depth: int = 0) -> str:
    shape = chance.random() + 0.3 * depth
    if shape < 0.5:
        keys = chance.sample(KEYS, chance.randint(1, len(KEYS)))
        return "{" + ",".join(f"{json.dumps(key)}:{random_json(chance, depth + 1)}" for key in keys) + "}"
    if shape < 0.75:
        return "[" + ",".join(random_json(chance, depth + 1) for _ in range(chance.randint(0, 3))) + "]"
    return chance.choice(JSONS)


def create_sample(database: Database, chance: random.Random, count: int) -> None:
    columns = {name: column for family in FAMILIES.values() for name, column in family.columns.items()}

    def value(kind: str, values: list[str]) -> str:
        if chance.random() < 0.1:
            return "null"
        return quoted(random_json(chance) if kind == "jsonb" else chance.choice(values))

    rows = (f"({id}, {', '.join(value(*column) for column in columns.values())})" for id in range(count))
    database.sql(
        f"create type mood as enum ({', '.join(map(quoted, MOODS))});"
        "create domain amount as real; create domain level as amount;"
        'create domain label as varchar collate "C";'
        f"create table sample (id int, {', '.join(f'{name} {kind}' for name, (kind, _) in columns.items())});"
        f"insert into sample values {', '.join(rows)}"
    )


class Writer:
    """Writes filters. A few are not valid SQL, such as one with '1.5' for an integer."""

    def __init__(self, chance: random.Random) -> None:
        self.chance = chance
        self.pick = chance.choice

    def path(self, last: str) -> str:
        arrows = ["->"] * self.pick([0, 0, 1, 2]) + [last]
        keys = [*map(quoted, KEYS), "0", "1", "-1", "-2"]
        return self.pick(["tags", "fields"]) + "".join(f" {arrow} {self.pick(keys)}" for arrow in arrows)

    def column(self, kind: str) -> tuple[str, list[str]]:
        name, (_, values) = self.pick(list(FAMILIES[kind].columns.items()))
        if kind == "jsonb" and self.chance.random() < 0.7:
            return self.path("->"), values
        if kind == "string" and self.chance.random() < 0.3:
            return f"({self.path('->>')})", values + JSONS + ["-0.50", "1" + "0" * 30]
        return name, values

    def operand(self, kind: str, values: list[str]) -> str:
        style = self.chance.random()
        if style < 0.2:
            return self.column(kind)[0]
        if style < 0.24:
            return "null"
        text = self.pick(values if self.chance.random() < 0.8 else self.column(kind)[1])
        cast = self.pick(FAMILIES[kind].casts)
        spellings = [quoted(text), quoted(text), f"{quoted(text)}::{cast}", f"{cast} {quoted(text)}"]
        if kind == "number" and text not in SPECIALS:
            spellings += [text] * 4 + [f"{text}::{cast}", f"cast({text} as {cast})"]
        return self.pick(spellings + (["true", "false"] if kind == "boolean" else []))

    def pattern(self) -> str:
        parts = ["%", "%", "%", "_", "_", "a", "a", "b", "é", " ", "\\%", "\\_", "\\\\", "\\a"]
        return quoted("".join(self.chance.choices(parts, k=self.chance.randint(0, 4))))

    def test(self) -> str:
        kind = self.pick([*FAMILIES, "number", "number", "number", "string", "string", "time", "jsonb"])
        left, values = self.column(kind)
        if kind == "string" and (left == "words" or "->" in left):
            left += ' collate "C"'
        a, b, *more = (self.operand(kind, values) for _ in range(self.chance.randint(2, 5)))
        no = self.pick(["", "not "])
        symbol = self.pick(["=", "<>", "!=", *(["<", "<=", ">", ">="] * FAMILIES[kind].is_ordered)])
        forms = [f"{left} {symbol} {a}", f"{a} {symbol} {left}", f"{left} is {no}distinct from {a}"]
        forms += [f"{left} {no}in ({', '.join([a, *more])})", f"{left} is {no}null"]
        if FAMILIES[kind].is_ordered:
            forms.append(f"{left} {no}between {self.pick(['', 'symmetric '])}{a} and {b}")
        if kind == "string":
            forms += [f"{left} {no}like {self.pattern()}"] * 3
        return self.pick(forms + ([left] if kind == "boolean" else []))

    def filter(self, depth: int = 0) -> str:
        if self.chance.random() < 0.6 + 0.1 * depth:
            return self.test()
        a, b, c = (self.filter(depth + 1) for _ in range(3))
        truth = self.pick(["", "not "]) + self.pick(["true", "false", "unknown"])
        return self.pick(
            [f"({a}) and ({b})", f"({a}) or ({b})", f"{a} or {b} and {c}", f"not ({a})", f"({a}) is {truth}"]
        )
