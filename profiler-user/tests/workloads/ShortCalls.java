import java.lang.management.ManagementFactory;

/** Calls a method that is mostly prologue and epilogue, for as many milliseconds of CPU time as are given. */
public class ShortCalls {
    static int brief(int seed) {
        return seed * 31 + 7;
    }

    static int middle(int seed) {
        for (int i = 0; i < 1000; i++) seed = brief(seed);
        return seed;
    }

    public static void main(String[] arguments) {
        var clock = ManagementFactory.getThreadMXBean();
        long end = clock.getCurrentThreadCpuTime() + Long.parseLong(arguments[0]) * 1000000;
        for (int seed = 1; clock.getCurrentThreadCpuTime() < end; ) {
            for (int i = 0; i < 100; i++) seed = middle(seed);
        }
    }
}
