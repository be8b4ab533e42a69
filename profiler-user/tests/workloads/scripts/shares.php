<?php
// Three functions with known shares of the time. A line that ends in a function's name is where it spends that.
namespace Shop;

function now() {
    $usage = getrusage();
    return ($usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec']) * 1e9
        + ($usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec']) * 1e3;
}

function light($count, $sum = 1) {
    while ($count--) $sum = ($sum * 3 + 1) % 1009; # light
    return $sum;
}

class Cart {
    function total($count) {
        $sum = strlen("$count");

        while ($count--) $sum = ($sum * 3 + 1) % 1009; # total
        return $sum;
    }

    static function größe($count, $sum = 1) {
        while ($count--) $sum = ($sum * 3 + 1) % 1009; # größe
        return $sum;
    }
}

function outer($count) {
    return array_map([Cart::class, 'größe'], [$count]); # calls größe
}

function timed($function, $milliseconds) {
    for ($start = now(); now() < $start + $milliseconds * 1e6;) {
        $function(30000); # calls light
    }
    return now() - $start;
}

echo "ready\n";
fgets(STDIN);
$spent = ['light' => 0, 'total' => 0, 'größe' => 0];
for ($round = 0; $round < 4; $round++) {
    $spent['light'] += timed('Shop\light', 60);
    $spent['total'] += timed([new Cart, 'total'], 150);
    $spent['größe'] += timed('Shop\outer', 90);
}
foreach ($spent as $name => $ns) printf("%s %d\n", $name, $ns);
