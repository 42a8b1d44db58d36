"""A MySQL table with a column of each type, and its awkward values."""

from base64 import b64encode

# A type, a literal, and the value in an event.
VALUES = [
    ("decimal(10,2)", "19.9", "19.90"),
    ("decimal(65,30)", "-12345678901234567890.5", "-12345678901234567890.5" + "0" * 29),
    ("decimal(6,2) zerofill", "1.5", "1.50"),
    ("tinyint(1)", "2", 2),
    ("int(5) zerofill", "42", 42),
    ("bigint unsigned", "18446744073709551615", 2**64 - 1),
    ("bit(1)", "1", True),
    ("bit(64)", "18446744073709551615", 2**64 - 1),
    ("year", "2026", 2026),
    ("float", "0.1", 0.1),
    ("float", "16777216", 16777216.0),
    ("float", "1.2345678", 1.2345678),
    ("double", "0.1e0 + 0.2e0", 0.30000000000000004),
    ("double", "1.5e300", 1.5e300),
    ("date", "'0000-00-00'", "0000-00-00"),
    ("date", "'2026-01-00'", "2026-01-00"),
    ("datetime", "'0000-00-00'", "0000-00-00T00:00:00"),
    ("datetime(6)", "'2025-11-02 01:30:00.000001'", "2025-11-02T01:30:00.000001"),
    ("timestamp(3) NULL", "FROM_UNIXTIME(1762061400.5)", "2025-11-02T05:30:00.500Z"),
    ("timestamp NULL", "FROM_UNIXTIME(1)", "1970-01-01T00:00:01Z"),
    ("timestamp NULL", "0", "0000-00-00T00:00:00Z"),
    ("time", "'-838:59:59'", "-838:59:59"),
    ("json", """'{"a": [1, "é"]}'""", '{"a": [1, "é"]}'),
    ("enum('z','it''s')", "'it''s'", "it's"),
    ("set('z','a')", "'a,z'", "z,a"),
    ("binary(3)", "x'00ff'", "AP8A"),
    ("blob", "''", ""),
    ("char(5)", "'a'", "a"),
    ("varchar(9) CHARACTER SET latin1", "'é€'", "é€"),
    ("text", "_utf8mb4 x'000a0c225cf09f9880'", '\0\n\f"\\😀'),
    ("point", "Point(0, 0)", b64encode(b"\0\0\0\0\1\1" + b"\0" * 19).decode()),
]
EVERY_TYPE = (
    f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'c{n} {one[0]}' for n, one in enumerate(VALUES))})"
)
EVERY_VALUE = (
    f"SET sql_mode = ''; INSERT INTO t VALUES (1, {', '.join(one[1] for one in VALUES)});"
    "INSERT INTO t (id) VALUES (2)"
)
EXPECTED = [
    {"id": 1} | {f"c{n}": one[2] for n, one in enumerate(VALUES)},
    {"id": 2} | {f"c{n}": None for n in range(len(VALUES))},
]
