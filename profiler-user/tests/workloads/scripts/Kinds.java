// Each method that `main` names makes one kind of stack or wait.
package shop;

import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.ReentrantLock;

public class Kinds {
    static final Object MONITOR = new Object();
    static final ReentrantLock LOCK = new ReentrantLock();
    // An emulated CPU needs longer to compile.
    static final long SLOWNESS = Long.getLong("slowness", 1);
    static volatile long sum;
    static volatile boolean isHeld;
    static volatile Object kept;

    public static void spin(long milliseconds) {
        for (long end = System.nanoTime() + milliseconds * SLOWNESS * 1000000; System.nanoTime() < end; ) {
            for (int turn = 0; turn < 2000; turn++) sum += turn;
        }
    }

    static void hot() {
        for (int turn = 0; turn < 100; turn++) spin(4);
    }

    static native void throughC();

    static void calledBack() {
        spin(10);
    }

    static void jni() {
        System.load(System.getProperty("library"));
        for (int turn = 0; turn < 20; turn++) throughC();
    }

    static void intrinsic() throws Exception {
        byte[] from = new byte[1 << 13], to = new byte[1 << 13];
        for (int turn = 0; turn < 3000000; turn++) System.arraycopy(from, 0, to, 0, from.length);
    }

    static void holdMonitor() {
        synchronized (MONITOR) {
            isHeld = true;
            spin(30);
        }
    }

    static void awaitMonitor() {
        synchronized (MONITOR) {
            isHeld = false;
        }
    }

    static void holdLock() {
        LOCK.lock();
        isHeld = true;
        spin(30);
        LOCK.unlock();
    }

    static void awaitLock() {
        LOCK.lock(); // awaits the lock
        isHeld = false;
        LOCK.unlock();
    }

    static void contend(Runnable hold, Runnable await) throws Exception {
        for (int turn = 0; turn < 8; turn++) {
            Thread holder = new Thread(hold, "holder");
            holder.start();
            while (!isHeld) Thread.sleep(1); // sleeps
            await.run();
            holder.join();
        }
    }

    static void locks() throws Exception {
        contend(Kinds::holdMonitor, Kinds::awaitMonitor);
        contend(Kinds::holdLock, Kinds::awaitLock);
    }

    static void allocate() {
        Object[] live = new Object[1 << 18];
        for (int turn = 0; turn < 15000000; turn++) live[turn % live.length] = new long[6];
        kept = live;
    }

    static void stuck() throws Exception {
        LOCK.lock();
        new Thread(Kinds::lockAgain).start();
        while (!LOCK.hasQueuedThreads()) Thread.sleep(1);
        System.out.println("stuck");
        System.in.read();
        Thread.sleep(1000000);
    }

    static void lockAgain() {
        LOCK.lock(); // never returns
    }

    static void descend(int depth) {
        if (depth > 0) descend(depth - 1);
        else afterYields();
        sum++;
    }

    static void afterYields() {
        for (int turn = 0; turn < 40; turn++) {
            Thread.yield();
            spin(5);
        }
    }

    static void virtual() throws Exception {
        ExecutorService threads = (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
        // Interpreted frames first, and then compiled ones.
        threads.submit(() -> descend(100)).get();
        threads.submit(() -> descend(100)).get();
    }

    public static class Made_00 {
        public static void made_00() {
            for (long end = System.nanoTime() + 12000000; System.nanoTime() < end; ) work_00();
        }

        static int work_00() {
            int x = 0;
            for (int turn = 0; turn < 300; turn++) x = x * 31 + turn;
            return x;
        }
    }

    /** Defines a copy of Made_00 under another number. */
    static class Loader extends ClassLoader {
        Method make(int number) throws Exception {
            String suffix = String.format("_%02d", number);
            byte[] bytes = Files.readAllBytes(Paths.get(Kinds.class.getResource("Kinds$Made_00.class").toURI()));
            bytes = new String(bytes, "ISO-8859-1").replace("_00", suffix).getBytes("ISO-8859-1");
            return defineClass(null, bytes, 0, bytes.length).getMethod("made" + suffix);
        }
    }

    static void callEven(Method made) throws Exception {
        made.invoke(null);
    }

    static void callOdd(Method made) throws Exception {
        made.invoke(null);
    }

    static void reuse() throws Exception {
        for (int number = 1; number <= 40; number++) {
            if (number % 2 == 0) callEven(new Loader().make(number));
            else callOdd(new Loader().make(number));
            System.gc();
        }
    }

    static void linger() throws Exception {
        System.out.println("done");
        Thread.sleep(1000000);
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("ready");
        System.in.read();
        for (String kind : arguments) Kinds.class.getDeclaredMethod(kind).invoke(null);
    }
}
