# Prints one label for each new row of a spreadsheet. Run `streamer run` here, and add a row to orders.csv.
connections:
  sheet: file://./orders.csv   # or a workbook: file://./orders.xlsx, with the sheet as `table`

pollers:
  orders: {connection: sheet, table: orders, detect: increasing, column: order}

appliers:
  printer:
    topics: [orders]
    command: [./print-label]
