import java.util.Arrays;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;

/** Runs statements of SQL, and waits for the last. Arguments: the statements, then options as key=value. */
public class FlinkSql {
    public static void main(String[] arguments) throws Exception {
        Configuration options = new Configuration();
        Arrays.stream(arguments).skip(1).map(option -> option.split("=", 2)).forEach(pair -> options.setString(pair[0], pair[1]));
        TableEnvironment tables = TableEnvironment.create(options);
        TableResult last = null;
        for (String statement : arguments[0].split(";")) {
            last = tables.executeSql(statement);
        }
        last.await();
        System.exit(0);
    }
}
