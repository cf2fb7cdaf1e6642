import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.springframework.boot.context.config.ConfigDataEnvironmentPostProcessor;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.source.ConfigurationPropertySources;
import org.springframework.core.env.AbstractEnvironment;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.env.SystemEnvironmentPropertySource;
import org.springframework.core.io.DefaultResourceLoader;

/**
 * Loads each case with Spring Boot: Reference FOLDER COUNT KEY...
 *
 * <p>A case is the folder FOLDER/N, whose files `arguments` and `variables` hold name=value lines.
 * It prints one line a case: the active documents, winner first, and the value of each key, split
 * by tabs. If Spring refuses the case, the line is `refused` and the reason.
 */
public class Reference {
  public static void main(String[] args) throws IOException {
    for (int number = 0; number < Integer.parseInt(args[1]); number++) {
      Path folder = Path.of(args[0], Integer.toString(number));
      try (var classPath = new URLClassLoader(new URL[] {folder.toUri().toURL()}, Reference.class.getClassLoader())) {
        System.out.println(load(folder, classPath, List.of(args).subList(2, args.length)));
      } catch (RuntimeException refusal) {
        System.out.println("refused " + refusal.toString().replace('\n', ' '));
      }
    }
  }

  static String load(Path folder, ClassLoader classPath, List<String> keys) throws IOException {
    // It has no sources of its own, so this process's variables play no part.
    var environment = new AbstractEnvironment() {};
    var arguments = pairs(folder.resolve("arguments"));
    arguments.put("spring.config.location", "file:" + folder + "/");
    var sources = environment.getPropertySources();
    sources.addLast(new MapPropertySource("commandLineArgs", arguments));
    sources.addLast(new SystemEnvironmentPropertySource("systemEnvironment", pairs(folder.resolve("variables"))));
    ConfigurationPropertySources.attach(environment);
    ConfigDataEnvironmentPostProcessor.applyTo(environment, new DefaultResourceLoader(classPath), null);

    var documents = new ArrayList<String>();
    for (var source : sources) {
      if (source instanceof MapPropertySource && source.containsProperty("rocketmq.custom.document")) {
        documents.add(source.getProperty("rocketmq.custom.document").toString());
      }
    }
    var fields = new ArrayList<>(List.of(String.join(" ", documents)));
    keys.forEach(key -> fields.add(Binder.get(environment).bind(key, String.class).orElse("(none)")));
    return String.join("\t", fields);
  }

  static Map<String, Object> pairs(Path file) throws IOException {
    var pairs = new HashMap<String, Object>();
    Files.readAllLines(file).forEach(line -> pairs.put(line.split("=", 2)[0], line.split("=", 2)[1]));
    return pairs;
  }
}
