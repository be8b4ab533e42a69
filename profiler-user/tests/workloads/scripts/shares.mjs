// Three functions with known shares of the time. A line that ends in a function's name is where it spends that.
import fs from "node:fs";

let sum = 1;

function light(count, x) {
  while (count-- > 0) x = (x * 31 + count) & 0xffffff; // light
  return x;
}

class Cart {
  total(count, x) {
    while (count-- > 0) x = (x * 31 + count) & 0xffffff; // total
    return x;
  }
}

const größe = (count, x) => {
  while (count-- > 0) x = (x * 31 + count) & 0xffffff; // größe
  return x;
};

function outer(count, x) {
  return größe(count, x) + 1; // calls größe
}

function cpuTime() {
  const { user, system } = process.cpuUsage();
  return (user + system) * 1000;
}

// Not inside the loop below, as Maglev records only one position for a whole loop that it has peeled.
function choose(which, count) {
  if (which === 0) sum = light(count, sum); // calls light
  if (which === 1) sum = new Cart().total(count, sum);
  if (which === 2) sum = outer(count, sum);
}

function timed(which, nanoseconds, count) {
  const start = cpuTime();
  let now;
  do choose(which, count);
  while ((now = cpuTime()) < start + nanoseconds);
  return now - start;
}

for (let turn = 0; turn < 30000; turn++) timed(turn % 3, 0, 20);
console.log("ready");
fs.readSync(0, Buffer.alloc(1));
const milliseconds = [60, 150, 90];
const spent = [0, 0, 0];
for (let turn = 0; turn < 12; turn++) spent[turn % 3] += timed(turn % 3, milliseconds[turn % 3] * 1e6, 100000);
console.log(`light ${spent[0]}\ntotal ${spent[1]}\ngröße ${spent[2]}`);
