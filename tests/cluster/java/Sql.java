import java.io.StringReader;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.rocketmq.filter.parser.SelectorParser;
import org.apache.rocketmq.filter.parser.SelectorParserConstants;

/** For each line of a file, prints whether the broker's parser takes all of it as a filter. */
public class Sql {
    public static void main(String[] args) throws Exception {
        for (String expression : Files.readAllLines(Path.of(args[0]))) {
            System.out.println(takesWhole(expression));
        }
    }

    private static boolean takesWhole(String expression) {
        try {
            var parser = new SelectorParser(new StringReader(expression));
            parser.JmsSelector();
            return parser.getNextToken().kind == SelectorParserConstants.EOF;
        } catch (Throwable refusal) {
            return false;
        }
    }
}
