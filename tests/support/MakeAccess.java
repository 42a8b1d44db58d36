import com.healthmarketscience.jackcess.*;
import java.io.File;
import java.math.BigDecimal;
import java.time.LocalDateTime;

/** Writes the Access databases of the tests into the folder that it is given. */
public class MakeAccess {
    public static void main(String[] arguments) throws Exception {
        File folder = new File(arguments[0]);
        for (Database.FileFormat format : new Database.FileFormat[] {Database.FileFormat.V2000, Database.FileFormat.V2016}) {
            for (String stage : new String[] {"before", "after"}) {
                try (Database database = DatabaseBuilder.create(format, new File(folder, stage + format.getFileExtension()))) {
                    orders(database, stage.equals("after"));
                    kinds(database);
                    awkward(database);
                    many(database, Integer.getInteger("rows", 3000));
                }
            }
        }
    }

    static ColumnBuilder column(String name, DataType type) {
        return new ColumnBuilder(name, type);
    }

    static void orders(Database database, boolean isChanged) throws Exception {
        Table table = new TableBuilder("Order Lines")
            .addColumn(column("id", DataType.LONG))
            .addColumn(column("item", DataType.TEXT))
            .addColumn(column("Updated At", DataType.SHORT_DATE_TIME))
            .setPrimaryKey("id")
            .toTable(database);
        for (int id = 1; id <= 3; id++) {
            table.addRow(id, "item " + id, LocalDateTime.of(2024, 1, id, 9, 30));
        }
        if (isChanged) {
            Row second = CursorBuilder.findRowByPrimaryKey(table, 2);
            second.put("item", "changed");
            second.put("Updated At", LocalDateTime.of(2024, 2, 1, 0, 0));
            table.updateRow(second);
            table.deleteRow(CursorBuilder.findRowByPrimaryKey(table, 1));
            table.addRow(10, "new", LocalDateTime.of(2024, 2, 2, 0, 0));
        }
    }

    static void kinds(Database database) throws Exception {
        Table table = new TableBuilder("Gr\u00f6\u00dfen")
            .addColumn(column("code", DataType.TEXT))
            .addColumn(column("part", DataType.INT))
            .addColumn(column("flag", DataType.BOOLEAN))
            .addColumn(column("money", DataType.MONEY))
            .addColumn(column("exact", DataType.NUMERIC).setPrecision(28).setScale(4))
            .addColumn(column("ratio", DataType.DOUBLE))
            .addColumn(column("memo, long", DataType.MEMO))
            .addColumn(column("picture", DataType.OLE))
            .addColumn(column("guid", DataType.GUID))
            .setPrimaryKey("code", "part")
            .toTable(database);
        table.addRow("02", -7, true, new BigDecimal("922337203685477.5807"),
            new BigDecimal("-123456789012345678901234.5678"), 0.1, " a \"b\",\r\n\u7b14 \u00e9" + "x".repeat(5000),
            new byte[] {0, 1, -1}, "{6F9619FF-8B86-D011-B42D-00C04FC964FF}");
        table.addRow("2", 1, false, null, null, null, null, null, null);
    }

    static void awkward(Database database) throws Exception {
        TableBuilder builder = new TableBuilder("awkward")
            .addColumn(column("id", DataType.LONG))
            .addColumn(column("born", DataType.SHORT_DATE_TIME))
            .addColumn(column("essay", DataType.MEMO));
        boolean hasBigNumbers = database.getFileFormat() == Database.FileFormat.V2016;
        builder.addColumn(column("big", hasBigNumbers ? DataType.BIG_INT : DataType.LONG));
        builder.toTable(database).addRow(1, LocalDateTime.of(1850, 1, 1, 0, 0), "y".repeat(250_000), 5);
    }

    static void many(Database database, int rows) throws Exception {
        Table table = new TableBuilder("many")
            .addColumn(column("id", DataType.LONG))
            .addColumn(column("note", DataType.TEXT))
            .toTable(database);
        var added = new java.util.ArrayList<Object[]>();
        for (int id = 1; id <= rows; id++) {
            added.add(new Object[] {id, "note " + id});
        }
        table.addRows(added);
    }
}
