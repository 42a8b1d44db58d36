"""Rows as Debezium and Kafka Connect write them become rows in our own value forms."""

from streamer.core.inbound.converter import Converter
from streamer.core.inbound.described import Described, described
from streamer.core.inbound.guided import Decode, Guided, infer_columns

__all__ = ["Converter", "Decode", "Described", "Guided", "described", "infer_columns"]
