// Three methods with known shares of the time. A line that ends in a method's name is where it spends that.
package shop;

import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

public class Shares {
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static long sum = 1;

    static long light(long count, long x) {
        while (count-- > 0) x = x * x + count; // light
        return x;
    }

    static class Cart {
        long total(long count, long x) {
            while (count-- > 0) x = x * x + count; // total
            return x;
        }
    }

    static long größe(long count, long x) {
        while (count-- > 0) x = x * x + count; // größe
        return x;
    }

    static long outer(long count, long x) {
        return größe(count, x) + 1; // calls größe
    }

    static long timed(int which, long nanoseconds, long count) {
        long start = THREADS.getCurrentThreadCpuTime(), now;
        do {
            if (which == 0) sum = light(count, sum); // calls light
            if (which == 1) sum = new Cart().total(count, sum);
            if (which == 2) sum = outer(count, sum);
        } while ((now = THREADS.getCurrentThreadCpuTime()) < start + nanoseconds);
        return now - start;
    }

    public static void main(String[] arguments) throws Exception {
        for (int turn = 0; turn < 60000; turn++) timed(turn % 3, 0, 20);
        System.out.println("ready");
        System.in.read();
        long[] milliseconds = {60, 150, 90}, spent = new long[3];
        for (int turn = 0; turn < 12; turn++) spent[turn % 3] += timed(turn % 3, milliseconds[turn % 3] * 1000000, 100000);
        System.out.write(("light " + spent[0] + "\ntotal " + spent[1] + "\ngröße " + spent[2] + "\n").getBytes("UTF-8"));
        System.out.flush();
    }
}
