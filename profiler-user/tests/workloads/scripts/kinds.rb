# Does one kind of work for each argument, once it has read a line.
def now(clock) = Process.clock_gettime(clock, :nanosecond)

# Each system call hands the GVL over, which adds to the delay. So it makes just one.
SCHEDSTAT = File.open("/proc/thread-self/schedstat")
def run_delay = SCHEDSTAT.pread(100, 0).split[1].to_i

def hog(stop)
  2000.times {} while stop.empty?
end

def wake_often
  10.times { sleep 0.001 }
end

def gil
  stop = []
  spinner = Thread.new { hog(stop) }
  delay, start, cpu = run_delay, now(Process::CLOCK_MONOTONIC), now(Process::CLOCK_THREAD_CPUTIME_ID)
  wake_often
  away = now(Process::CLOCK_MONOTONIC) - start - (now(Process::CLOCK_THREAD_CPUTIME_ID) - cpu)
  puts "blocked #{away - (run_delay - delay)}"
  puts "spinner #{spinner.native_thread_id}"
  stop << true
end

def take(queue) = queue.pop

def queue
  queue = Queue.new
  taker = Thread.new { take(queue) }
  sleep 0.3
  queue << 1
  taker.join
end

class Store
  def lock_twice(queue)
    queue.pop # never returns
  end
end

def stuck
  Thread.new { Store.new.lock_twice(Queue.new) }
  puts "stuck"
  sleep 1000
end

$stdout.sync = true
puts "ready"
$stdin.gets
ARGV.each { |kind| send(kind) }
