# Does one kind of work for each argument, once it has read a line.
def now(clock) = Process.clock_gettime(clock, :nanosecond)
def time_away = now(Process::CLOCK_MONOTONIC) - now(Process::CLOCK_THREAD_CPUTIME_ID)

def hog(stop)
  2000.times {} while stop.empty?
end

def wake_often
  10.times { sleep 0.001 }
end

def gil
  stop = []
  spinner = Thread.new { hog(stop) }
  start = time_away
  wake_often
  puts "away #{time_away - start}"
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
