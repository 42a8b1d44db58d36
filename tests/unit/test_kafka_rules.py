"""Partitioning, batching and the dealing of work, with no broker."""

import pytest
from aiokafka.partitioner import DefaultPartitioner
from hypothesis import given
from hypothesis import strategies as st

from streamer.core.errors import FencedError, UnavailableError
from streamer.core.records import Partition, Records
from streamer.logs.kafka import KafkaOptions
from streamer.logs.kafka.assignment import Bid, assign
from streamer.logs.kafka.batches import Batch, batches_in, partition_numbers, records_in
from streamer.logs.kafka.cluster import Cluster
from streamer.logs.kafka.codes import Code, require

PARTITION = Partition("orders", 0)


@given(st.lists(st.binary(max_size=70)), st.integers(1, 100))
def test_keys_are_partitioned_as_the_reference_client_does(keys, count):
    numbers = list(range(count))

    assert partition_numbers(keys, count) == [DefaultPartitioner()(key, numbers, numbers) for key in keys]


@given(st.lists(st.none() | st.binary(max_size=300), min_size=1), st.integers(0, 1000))
def test_batches_hold_every_record_once_whatever_their_size(values, max_bytes):
    records = Records("orders", values[::-1], values)
    data, done = b"", 0
    while done < len(values):
        batch = Batch(max_bytes)
        done = batch.fill(records, done)
        assert batch.length == 1 or batch.size() <= max_bytes
        data += batch.seal()

    read = [records_in(PARTITION, batch, 0) for batch in batches_in(PARTITION, data)]

    assert [(r.key, r.value) for its in read for r in its] == list(zip(values[::-1], values, strict=True))
    assert all([r.offset for r in its] == list(range(len(its))) for its in read)


def test_a_damaged_batch_is_refused_and_a_cut_one_is_left_for_the_next_fetch():
    batch = Batch(1000)
    batch.fill(Records("orders", [b"key"], [b"value"]))
    data = batch.seal()

    assert len(batches_in(PARTITION, data + data[:-1])) == 1
    with pytest.raises(UnavailableError, match="corrupt batch of topic 'orders'"):
        batches_in(PARTITION, data.replace(b"value", b"valve"))


work = st.frozensets(st.builds(Partition, st.sampled_from("ab"), st.integers(0, 7)))
members = st.sampled_from("wxyz")


@given(st.dictionaries(members, st.builds(Bid, work, work)))
def test_each_partition_goes_to_one_member_that_wants_it(bids):
    shares = assign(bids)

    dealt = sorted(partition for share in shares.values() for partition in share)
    assert dealt == sorted({partition for bid in bids.values() for partition in bid.wanted})
    assert all(shares[member] <= bid.wanted for member, bid in bids.items())


@given(work, st.sets(members, min_size=1))
def test_a_newcomer_gets_an_even_share_and_nothing_else_moves(wanted, names):
    before = assign({name: Bid(wanted, frozenset()) for name in names})

    after = assign({name: Bid(wanted, frozenset(before.get(name, ()))) for name in {*names, "new"}})

    sizes = [len(share) for share in after.values()]
    assert max(sizes) - min(sizes) <= 1
    assert all(after[name] <= before[name] for name in names)


async def test_a_request_that_got_no_verdict_is_asked_again():
    answers = iter([Code.UNKNOWN_SERVER_ERROR, Code.PRODUCER_FENCED])

    async def commit():
        require(next(answers), "commit")

    with pytest.raises(FencedError):
        await Cluster(KafkaOptions("")).settled(commit)
