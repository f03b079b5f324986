"""One event as confluent-kafka's Avro, Protobuf and JSON Schema serializers write it, each with a reference."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2, wrappers_pb2
from mock_registry import PASSWORD, USERNAME


@dataclass(frozen=True)
class Event:
    device: str
    at: datetime
    level: str
    ms: float | None
    retries: int
    price: Decimal
    region: str


def avro_schema(version: int) -> str:
    fields: list[dict[str, Any]] = [
        {"name": "device", "type": "string"},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        {"name": "level", "type": {"type": "enum", "name": "Level", "symbols": ["INFO", "WARN"]}},
        {"name": "ms", "type": ["null", "double"]},
        {"name": "retries", "type": "int"},
        {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
        {"name": "place", "type": "geo.Place"},
    ]
    if version == 2:
        fields.insert(0, {"name": "tags", "type": {"type": "array", "items": "string"}, "default": []})
    return json.dumps({"type": "record", "name": "Event", "namespace": "app", "fields": fields})


AVRO_PLACE = {"type": "record", "name": "geo.Place", "fields": [{"name": "region", "type": "string"}]}
JSON_PLACE = {"type": "object", "properties": {"region": {"type": "string"}}}
JSON_EVENT = {"title": "Event", "type": "object", "properties": {"place": {"$ref": "place.json"}}}

PROTO_PLACE = """
name: "geo/place.proto" package: "geo" syntax: "proto3"
message_type { name: "Place" field { name: "region" number: 1 type: TYPE_STRING } }
"""
# Event is the second nested message of the second message, so its records have the indexes 1, 1.
PROTO_EVENT = """
name: "event.proto" package: "app" syntax: "proto3"
dependency: ["geo/place.proto", "google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto",
             "confluent/type/decimal.proto"]
enum_type { name: "Level" value { name: "INFO" number: 0 } value { name: "WARN" number: 1 } }
message_type { name: "First" }
message_type {
  name: "Outer"
  field { name: "labels" number: 1 label: LABEL_REPEATED type_name: ".app.Outer.LabelsEntry" }
  nested_type {
    name: "LabelsEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_STRING }
  }
  nested_type {
    name: "Event"
    field { name: "device" number: 1 type: TYPE_STRING }
    field { name: "at" number: 2 type_name: ".google.protobuf.Timestamp" }
    field { name: "level" number: 3 type_name: ".app.Level" }
    field { name: "ms" number: 4 type_name: ".google.protobuf.DoubleValue" }
    field { name: "retries" number: 5 type: TYPE_SINT32 }
    field { name: "price" number: 6 type_name: ".confluent.type.Decimal" }
    field { name: "place" number: 700 type_name: ".geo.Place" }
  }
}
"""


@cache
def message_class() -> Any:
    pool = descriptor_pool.Default()
    for text in PROTO_PLACE, PROTO_EVENT:
        pool.AddSerializedFile(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()).SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("app.Outer.Event"))


def as_message(event: Event) -> Any:
    at = timestamp_pb2.Timestamp()
    at.FromDatetime(event.at)
    cents = int(event.price * 100).to_bytes(4, "big", signed=True)
    return message_class()(
        device=event.device,
        at=at,
        level=event.level,
        ms=None if event.ms is None else wrappers_pb2.DoubleValue(value=event.ms),
        retries=event.retries,
        price=decimal_pb2.Decimal(value=cents, scale=2),  # type: ignore[attr-defined]
        place={"region": event.region},
    )


def as_dict(event: Event) -> dict[str, Any]:
    fields = vars(event).copy()
    return fields | {"place": {"region": fields.pop("region")}}


def as_json(event: Event) -> dict[str, Any]:
    fields = as_dict(event)
    return fields | {"at": event.at.isoformat(), "price": float(event.price)}


def serializers(url: str, topic: str) -> dict[str, Callable[[Event], bytes]]:
    """Each registers its schema when it is first called."""
    client = SchemaRegistryClient({"url": url, "basic.auth.user.info": f"{USERNAME}:{PASSWORD}"})
    client.register_schema("place-avro", Schema(json.dumps(AVRO_PLACE), "AVRO"))
    client.register_schema("place-json", Schema(json.dumps(JSON_PLACE), "JSON"))

    def bind(serializer: Any, convert: Callable[[Event], Any]) -> Callable[[Event], bytes]:
        return lambda event: bytes(serializer(convert(event), SerializationContext(topic, MessageField.VALUE)))

    def avro(version: int) -> Any:
        schema = Schema(avro_schema(version), "AVRO", [SchemaReference("geo.Place", "place-avro", 1)])
        return AvroSerializer(client, schema)

    json_schema = Schema(json.dumps(JSON_EVENT), "JSON", [SchemaReference("place.json", "place-json", 1)])
    return {
        "avro": bind(avro(1), as_dict),
        "protobuf": bind(ProtobufSerializer(message_class(), client), as_message),
        "json": bind(JSONSerializer(json_schema, client), as_json),
        "avro, second version": bind(avro(2), as_dict),
    }
