# Loads three sources in order. `python chain.py` plays the remote system, and runs this chain.
connections:
  remote: sqlite:///remote.db
  warehouse: sqlite:///warehouse.db

pollers:
  customers: {connection: remote, table: customers, detect: increasing, column: id}
  products: {connection: remote, table: products, detect: increasing, column: id}
  sales: {connection: remote, table: sales, detect: increasing, column: id}

appliers:
  warehouse: {connection: warehouse, topics: [customers, products, sales]}

chains:
  nightly:
    # every: "0 2 * * *"
    connection: remote
    request: INSERT INTO requests (id, source) VALUES (:request, :source) ON CONFLICT DO NOTHING
    ready: SELECT row_count, error FROM requests WHERE id = :request AND done
    applier: warehouse
    steps:
      - {source: customers, poller: customers}
      - source: products
        poller: products
        process: UPDATE products SET name = upper(name)
      - source: sales
        poller: sales
        process: |
          DROP TABLE IF EXISTS totals;
          CREATE TABLE totals AS
            SELECT c.name AS customer, p.name AS product, sum(s.units) AS units
            FROM sales s JOIN customers c ON c.id = s.customer JOIN products p ON p.id = s.product
            GROUP BY 1, 2
