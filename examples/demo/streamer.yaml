connections:
  shop: sqlite:///shop.db
  copy: sqlite:///copy.db

pollers:
  orders: {connection: shop, table: orders}

appliers:
  warehouse:
    connection: copy
    topics: [orders]
    conflicts: {insert_exists: update}
