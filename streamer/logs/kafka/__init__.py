"""The log on a Kafka cluster.

It uses aiokafka's connections, wire formats and record batches, but not its producer or consumer. Those
commit a transaction after one of its batches has failed, retry without end, and run Python for each record.
"""

from streamer.logs.kafka.log import KafkaLog
from streamer.logs.kafka.options import KafkaOptions, Sasl, Tls

__all__ = ["KafkaLog", "KafkaOptions", "Sasl", "Tls"]
