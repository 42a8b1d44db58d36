name: streamer
kafka:
  bootstrap: ${KAFKA_BOOTSTRAP}
http: 0.0.0.0:8080

connections:
  source: ${SOURCE_URL}
  target: ${TARGET_URL}

pollers:
  shop:
    connection: source
    tables: ["public.*"]

appliers:
  warehouse:
    connection: target
    topics: ["shop.*"]
