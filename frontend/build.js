// Bundles src/ into the one file that ships in the Python package. With --check it only makes sure that file is current.
import { readFileSync, writeFileSync } from "node:fs";
import { buildSync } from "esbuild";

const bundle = "../lit_attrib/viewer/app.js";
const licence = readFileSync("node_modules/preact/LICENSE", "utf8").trim();
const [{ text }] = buildSync({
  entryPoints: ["src/main.tsx"],
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2023",
  loader: { ".css": "text" },
  banner: {
    js: `/*! Built from frontend/ by \`make frontend\`. It includes Preact, under this licence:\n\n${licence}\n*/`,
  },
  write: false,
}).outputFiles;

if (!process.argv.includes("--check")) {
  writeFileSync(bundle, text);
} else if (readFileSync(bundle, "utf8") !== text) {
  console.error("lit_attrib/viewer/app.js is not built from today's frontend/src. Run `make frontend`.");
  process.exitCode = 1;
}
