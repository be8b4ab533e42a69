// Each function that the arguments name makes one kind of stack or wait.
import fs from "node:fs";
import { createRequire } from "node:module";
import vm from "node:vm";
import { Worker, isMainThread, workerData } from "node:worker_threads";

let sum = 0;

function spin(milliseconds) {
  for (const end = Date.now() + milliseconds; Date.now() < end; ) {
    for (let turn = 0; turn < 20000; turn++) sum = (sum * 31 + turn) & 0xffffff;
  }
}

function addon() {
  const throughC = createRequire(import.meta.url)(`${process.cwd()}/addon.node`);
  for (let turn = 0; turn < 20; turn++) {
    throughC(function calledBack() {
      spin(10);
    });
  }
}

function builtIns() {
  Array.from({ length: 10 }, (_, index) => index).sort(function compare(a, b) {
    spin(60);
    return b - a;
  });
  const text = "ab".repeat(100000);
  for (const end = Date.now() + 500; Date.now() < end; ) sum += /(a|b)*c/y.test(text);
}

function worker() {
  const isDone = new Int32Array(new SharedArrayBuffer(4));
  new Worker(new URL(import.meta.url), { workerData: isDone });
  Atomics.wait(isDone, 0, 0);
}

function inWorker() {
  spin(300);
  Atomics.store(workerData, 0, 1);
  Atomics.notify(workerData, 0);
  Atomics.wait(workerData, 0, 1);
}

function stuck() {
  console.log("stuck");
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0); // never returns
}

function linger() {
  console.log("done");
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
}

function callEven(made) {
  made();
}

function callOdd(made) {
  made();
}

function reuse() {
  for (let number = 10; number < 50; number++) {
    const source = `(function made_${number}() {
      const work_${number} = (x) => { for (let turn = 0; turn < 300; turn++) x = (x * 31 + turn) & 0xffffff; return x; };
      for (const end = Date.now() + 15; Date.now() < end; ) work_${number}(1);
    })`;
    (number % 2 ? callOdd : callEven)(vm.runInThisContext(source, { filename: `made_${number}.js` }));
    globalThis.gc();
  }
}

if (isMainThread) {
  console.log("ready");
  fs.readSync(0, Buffer.alloc(1));
  for (const kind of process.argv.slice(2)) ({ addon, builtIns, worker, stuck, linger, reuse })[kind]();
} else {
  inWorker();
}
