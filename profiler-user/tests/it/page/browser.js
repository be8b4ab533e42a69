// Usage: node browser.js SCENARIO PAGE.html
// A scenario's expected figures come from its workload, or from the JSON files that its test has put beside the page.

import { pathToFileURL } from "node:url";
import { openFlame, withPage } from "./chromium.js";
import * as comparison from "./comparison.js";
import * as graph from "./graph.js";
import * as listings from "./listings.js";
import * as picture from "./picture.js";
import * as runtimes from "./runtimes.js";
import * as timeline from "./timeline.js";

const [name, path] = process.argv.slice(2);
const url = pathToFileURL(path).href;
const [withScript, withNone] = [
  { ...graph, ...timeline, ...comparison, ...runtimes },
  { ...listings, ...picture },
];
await withPage(async (page) => {
  if (name in withNone) return page.goto(url).then(() => withNone[name](page));
  for (const step of withScript[name]) {
    await openFlame(page, url);
    await step(page);
  }
});
