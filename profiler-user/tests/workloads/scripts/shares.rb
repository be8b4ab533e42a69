# Three methods with known shares of the time. A line that ends in a method's name is where it spends that.
def now = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :nanosecond)

def light(count)
  count -= 1 while count > 0 # light
end

module Shop
  class Cart
    def helper = nil

    def total(count)
      helper
      # Enough instructions that the line is past the first table of the index.
      a = [count, count, count].size + count * 2 - count / 3 + count % 7 - count * count + count - 1
      b = [a, a, a].size + a * 2 - a / 3 + a % 7 - a + count - 1 + count * 3 - count / 5 + count % 9
      count -= 1 while count > 0 # total
      a + b
    end

    def self.größe(count)
      [count].each do |left| # calls größe
        left -= 1 while left > 0 # größe
      end
    end
  end
end

$spent = Hash.new(0)

def timed(name, milliseconds)
  start = now
  yield 30_000 while now < start + milliseconds * 1_000_000
  $spent[name] += now - start
end

$stdout.sync = true
puts "ready"
$stdin.gets
4.times do
  timed("light", 60) { |count| light(count) } # calls light
  timed("total", 150) { |count| Shop::Cart.new.total(count) }
  timed("größe", 90) { |count| Shop::Cart.größe(count) }
end
$spent.each { |name, ns| puts "#{name} #{ns}" }
