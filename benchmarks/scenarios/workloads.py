"""What an applier is given, and the table that must result."""

from dataclasses import dataclass

from benchmarks.checks import check_row, expect, id_in, spread, with_id
from benchmarks.shapes import FIRST_UPDATE, UPDATE_STEP_SECONDS, Column

STALE = Column("updated_at", "timestamptz", "'2000-01-01 00:00+00'")
IS_FRESH = "updated_at > '2001-01-01'"
# The last event of every partition is among the last rows, but for a chance of one in millions.
LAST_ROWS = 60
PROBED_ROWS = 200


@dataclass(frozen=True)
class Workload:
    """Row n gets the nth letter of the repeating `cycle`.

    r, c, u and d are the ops; x is an insert that finds its key, and b one that the table refuses.
    """

    cycle: str = "r"
    repeats_keys = False

    def events(self, tool, records):
        for record in records:
            letter = self._letter(id_in(record.value))
            for key, value in tool.restate("c" if letter in "xb" else letter, record.key, record.value):
                yield record.partition, key, value

    def exceptions(self, rows):
        return len(self._numbers("xb", rows))

    async def prepare(self, target, table, shape, rows):
        await target.execute(shape.create(table, target.engine))
        if "b" in self.cycle:
            await target.execute(f"ALTER TABLE {table} ADD CHECK (NOT {self._is('b')})")
        if set(self.cycle) & set("udx"):
            old_rows = shape.having(STALE).first(rows)
            await target.execute(
                f"INSERT INTO {table} SELECT * FROM ({old_rows}) AS old WHERE {self._is('udx')}"
            )
            await target.execute(f"VACUUM ANALYZE {table}")

    async def progress(self, lab, target, table, shape, rows):
        """A probe that looks up a few keys, since counting the table would slow the run."""
        numbers = [*spread(rows, PROBED_ROWS), *range(max(rows - LAST_ROWS, 1), rows)]
        probed = await lab.rows_numbered(shape, numbers)
        key = shape.key[0]
        written, deleted = (
            [f"'{row[key]}'" for number, row in probed.items() if self._letter(number) in letters]
            for letters in ("rcu", "d")
        )
        count = f"SELECT count(*) FROM {table} WHERE {key} IN"
        changed = (
            f"SELECT ({count} ({', '.join(written) or 'NULL'}) AND {IS_FRESH})"
            f" + {len(deleted)} - ({count} ({', '.join(deleted) or 'NULL'}))"
        )
        final, complete = self._totals_wanted(rows), False

        async def probe():
            nonlocal complete
            share = 1 if complete else await target.value(changed) / (len(written) + len(deleted))
            complete = complete or (share == 1 and await self._totals(target, table) == final)
            return rows if complete else min(rows * share, rows - 1)

        return probe

    async def check(self, lab, target, table, shape, rows, coarse_times):
        expect(
            "Rows, written rows and their sum of ids",
            await self._totals(target, table),
            self._totals_wanted(rows),
        )
        sample = {n: row for n, row in (await lab.sample(shape, rows)).items() if self._letter(n) in "rcu"}
        found = await target.records(
            f"SELECT * FROM {table} WHERE id IN ({', '.join(map(str, sample)) or 'NULL'})"
        )
        expect("Sampled rows", len(found), len(sample))
        for row in found:
            check_row(row, sample[row["id"]], coarse_times)

    async def _totals(self, target, table):
        written = f"CASE WHEN {IS_FRESH} THEN id END"
        [totals] = await target.rows(
            f"SELECT count(*), count({written}), coalesce(sum({written}), 0) FROM {table}"
        )
        return totals

    def _totals_wanted(self, rows):
        written = self._numbers("rcu", rows)
        return len(written) + len(self._numbers("x", rows)), len(written), sum(written)

    def _letter(self, number):
        return self.cycle[number % len(self.cycle)]

    def _numbers(self, letters, rows):
        return [number for number in range(1, rows + 1) if self._letter(number) in letters]

    def _is(self, letters):
        places = ", ".join(str(place) for place, letter in enumerate(self.cycle) if letter in letters)
        return f"(id % {len(self.cycle)} IN ({places}))"


@dataclass(frozen=True)
class HotKey(Workload):
    """Every event updates row 1 to the values of the next row."""

    cycle: str = "u"
    repeats_keys = True

    def events(self, tool, records):
        for record in sorted(records, key=lambda record: id_in(record.value)):
            for key, value in tool.restate("u", with_id(record.key, 1), with_id(record.value, 1)):
                yield 0, key, value

    async def prepare(self, target, table, shape, rows):
        await super().prepare(target, table, shape, 1)

    async def progress(self, lab, target, table, shape, rows):
        number = f"round(extract(epoch FROM updated_at - {FIRST_UPDATE}) / {UPDATE_STEP_SECONDS})"
        return lambda: target.value(f"SELECT greatest({number}, 0)::int FROM {table} WHERE id = 1")

    async def check(self, lab, target, table, shape, rows, coarse_times):
        found = await target.records(f"SELECT * FROM {table}")
        expect("Rows", len(found), 1)
        check_row(found[0], (await lab.rows_numbered(shape, [rows]))[rows] | {"id": 1}, coarse_times)
