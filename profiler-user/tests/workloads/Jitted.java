import java.lang.management.ManagementFactory;
import java.util.TreeMap;

/** Computes and allocates, for as many milliseconds of CPU time as are given. */
public class Jitted {
    static int inner(int seed) {
        for (int i = 0; i < 20000; i++) seed = seed * 31 + i;
        return seed;
    }

    static int library(int seed) {
        var counts = new TreeMap<String, Integer>();
        for (int i = 0; i < 100; i++) counts.merge("word " + seed * i % 97, 1, Integer::sum);
        return counts.toString().length();
    }

    static int outer(long milliseconds) {
        var clock = ManagementFactory.getThreadMXBean();
        long end = clock.getCurrentThreadCpuTime() + milliseconds * 1000000;
        int seed = 1;
        while (clock.getCurrentThreadCpuTime() < end) seed = inner(seed) + library(seed);
        return seed;
    }

    public static void main(String[] arguments) {
        outer(Long.parseLong(arguments[0]));
    }
}
