"""Replicas share their pollers, and take over from each other with nothing lost or repeated."""

import asyncio
from contextlib import aclosing

import streamer
from streamer.runtime.presence import read_presences
from streamer.runtime.waiting import background
from streamer.wiring import Deployment
from tests.support.waiting import eventually


async def test_three_replicas_live_through_a_rolling_restart_and_a_kill(each_project, postgres):
    project, written = each_project, []
    names = [f"{project.name}-{letter}" for letter in "abc"]
    await postgres.execute("CREATE TABLE orders (id serial PRIMARY KEY)")
    poller = {
        "connection": "shop",
        "table": "orders",
        "detect": "increasing",
        "column": "id",
        "every": "50ms",
    }
    project.configure(connections={"shop": postgres.url}, pollers=dict.fromkeys(names, poller))
    config = project.folder / "streamer.yaml"

    async def write():
        while True:
            written.append(await postgres.value("INSERT INTO orders DEFAULT VALUES RETURNING id"))
            await asyncio.sleep(0.02)

    async def owners():
        """The process id of each poller's owner, once every replica has joined and each poller has one."""
        pids = {replica.pid for replica in replicas}
        states = [
            (int(note.process.rpartition(":")[2]), report.state)
            for note in (await read_presences(deployment.log)).values()
            for report in note.reports
        ]
        running = [pid for pid, state in states if pid in pids and state == "running"]
        waiting = [pid for pid, state in states if pid in pids and state == "standby"]
        return running if len(running) == 3 and len(waiting) == 3 * (len(pids) - 1) else []

    async def owner_count():
        return len(set(await owners()))

    async def ids(topic):
        async with aclosing(streamer.events(topic, config, once=True)) as events:
            return [event.key["id"] async for event in events]

    async with Deployment.load(config) as deployment, background(write()):
        replicas = [project.start("poll") for _ in range(3)]
        # On one machine the newest takes all, once the others have noticed it.
        await eventually(owner_count, 3 if project.kafka else 1)
        for _ in range(3):
            await replicas.pop(0).stop()
            replicas.append(project.start("poll"))
            owning = await eventually(owners)
        victim = next(replica for replica in replicas if replica.pid in owning)
        victim.kill()
        replicas.remove(victim)
        await eventually(owners)
        before = len(written)
        await eventually(lambda: len(written) > before)

    everything = await postgres.column("SELECT id FROM orders ORDER BY id")
    for topic in names:
        await eventually(lambda topic=topic: ids(topic), everything)
    await asyncio.gather(*(replica.stop() for replica in replicas))
