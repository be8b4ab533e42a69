// Computes in generated code, in V8's builtins and in its C++, for as many milliseconds of CPU time as are given.

/** @param {number} seed */
function inner(seed) {
  for (let i = 0; i < 20000; i++) seed = (seed * 31 + i) | 0;
  return seed;
}

/** @param {number} seed */
function library(seed) {
  const words = Array.from({ length: 100 }, (_, i) => `word ${(seed * i) % 97}`);
  const counts = new Map(words.sort().map((word) => [word.replace(/\d+/, "<$&>"), word.length]));
  return JSON.parse(JSON.stringify([...counts])).length;
}

/** @param {number} milliseconds */
function outer(milliseconds) {
  let seed = 1;
  const end = process.cpuUsage().user + milliseconds * 1000;
  while (process.cpuUsage().user < end) seed = inner(seed) + library(seed);
  return seed;
}

outer(Number(process.argv[2]));
