"""What can go wrong. Each fault ends by itself."""

import asyncio

from tests.support.proxy import kafka_request

END_TRANSACTION = 26
SIDES = ("poll", "apply")


class Faults:
    def __init__(self, project, random, servers, networks):
        self._project = project
        self._random = random
        self._servers = servers
        self._networks = networks
        self.replicas = {(side, number): project.start(side) for side in SIDES for number in range(2)}

    async def cause_one(self):
        """Return its name."""
        weights = {self.kill: 6, self.restart: 2, self.freeze: 1, self.cut: 3, self.silence: 1}
        weights |= {self.lost_reply: 4, self.server_crash: 1}
        [fault] = self._random.choices(list(weights), list(weights.values()))
        await fault()
        return fault.__name__

    def _any(self, named):
        return self._random.choice(list(named.items()))

    async def kill(self):
        place, replica = self._any(self.replicas)
        replica.kill()
        self.replicas[place] = self._project.start(place[0])

    async def restart(self):
        place, replica = self._any(self.replicas)
        replica.process.terminate()
        await replica.finished(status=None)  # the signal may meet it before it has set its handler
        self.replicas[place] = self._project.start(place[0])

    async def freeze(self):
        """Long enough, at times, for the other replica to take over."""
        _, replica = self._any(self.replicas)
        replica.freeze()
        await asyncio.sleep(self._random.choice([1, 12]))
        replica.thaw()

    async def cut(self):
        self._any(self._networks)[1].cut()

    async def silence(self):
        _, network = self._any(self._networks)
        network.go_silent()
        await asyncio.sleep(self._random.choice([1, 7]))
        network.restore()

    async def lost_reply(self):
        commits = {"target": b"COMMIT", "kafka": kafka_request(END_TRANSACTION)}
        name, commit = self._any({name: commit for name, commit in commits.items() if name in self._networks})
        await asyncio.wait_for(self._networks[name].lose_reply(commit).wait(), 120)

    async def server_crash(self):
        await asyncio.to_thread(self._random.choice(self._servers).restart, crash=True)
