"""The harness's own view of the broker."""

from contextlib import AsyncExitStack, asynccontextmanager

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from tests.support.database import unique_name
from tests.support.waiting import eventually

PARTITIONS = 4


class Topic:
    def __init__(self, kafka, partitions):
        self.kafka = kafka
        self.name = unique_name()
        self.partitions = [TopicPartition(self.name, number) for number in range(partitions)]
        self._consumer = AIOKafkaConsumer(
            bootstrap_servers=kafka,
            isolation_level="read_committed",
            auto_offset_reset="earliest",
            max_partition_fetch_bytes=4 * 2**20,
            check_crcs=False,
        )

    @classmethod
    @asynccontextmanager
    async def fresh(cls, kafka, partitions=PARTITIONS):
        topic = cls(kafka, partitions)
        admin = AIOKafkaAdminClient(bootstrap_servers=kafka)
        async with AsyncExitStack() as cleanup:
            await admin.start()
            cleanup.push_async_callback(admin.close)
            await admin.create_topics([NewTopic(topic.name, partitions, 1)])
            cleanup.push_async_callback(admin.delete_topics, [topic.name])
            await cleanup.enter_async_context(topic._consumer)
            await eventually(topic._exists)
            yield topic

    async def committed(self):
        """The offsets that a read_committed consumer can reach, summed."""
        return sum((await self._consumer.end_offsets(self.partitions)).values())

    async def follow(self):
        """Lists of records from the beginning, as they arrive, without end."""
        self._consumer.assign(self.partitions)
        try:
            while True:
                fetched = await self._consumer.getmany(timeout_ms=100)
                yield [record for records in fetched.values() for record in records]
        finally:
            self._consumer.unsubscribe()

    async def records(self):
        """Lists of records from the beginning to the present end."""
        ends = await self._consumer.end_offsets(self.partitions)
        following = self.follow()
        async for records in following:
            yield records
            if all([await self._consumer.position(partition) >= end for partition, end in ends.items()]):
                await following.aclose()

    async def values(self):
        async for records in self.records():
            yield [record.value for record in records]

    async def fill(self, records):
        """Append (partition, key, value) triples, each partition's in order."""
        options = {"compression_type": "snappy", "max_batch_size": 2**19}
        async with AIOKafkaProducer(bootstrap_servers=self.kafka, **options) as producer:
            batches = {}
            for partition, key, value in records:
                if partition not in batches:
                    batches[partition] = producer.create_batch()
                while batches[partition].append(key=key, value=value, timestamp=None) is None:
                    await (await producer.send_batch(batches[partition], self.name, partition=partition))
                    batches[partition] = producer.create_batch()
            for partition, batch in batches.items():
                await (await producer.send_batch(batch, self.name, partition=partition))

    async def _exists(self):
        return self.name in await self._consumer.topics()
