// Calls a function that is mostly prologue and epilogue, for as many milliseconds of CPU time as are given.

function brief(seed) {
  return (seed * 31 + 7) | 0;
}

function middle(seed) {
  for (let i = 0; i < 1000; i++) seed = brief(seed);
  return seed;
}

function outer(milliseconds) {
  let seed = 1;
  const end = process.cpuUsage().user + milliseconds * 1000;
  while (process.cpuUsage().user < end) for (let i = 0; i < 100; i++) seed = middle(seed);
  return seed;
}

outer(Number(process.argv[2]));
