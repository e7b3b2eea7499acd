// Runs `rowfold package`, which checks the SQL and makes the function's zip. It calls no service.

import { spawnSync } from "node:child_process";

/** A table that views read. */
export interface Feed {
  readonly name: string;
  readonly needs_old_image: boolean;
  readonly filter: { readonly Filters: { readonly Pattern: string }[] } | null;
}

/** What the command prints. */
export interface Package {
  readonly zip: string;
  readonly digest: string;
  readonly architecture: "x86_64" | "arm64";
  readonly projections: string[];
  readonly tables: Feed[];
  readonly publish: string[];
  readonly runs_jobs: boolean;
  readonly leaves_pending_work: boolean;
}

export interface Request {
  readonly program?: string;
  readonly sqlFile: string;
  readonly folder: string;
  /** The key attributes of every table, as far as they are known. */
  readonly keys: Map<string, string[]>;
  readonly include?: string;
  readonly binary?: string;
  readonly arm64: boolean;
}

export function makePackage(request: Request): Package {
  const words = ["package", `--views=${request.sqlFile}`, `--out=${request.folder}`];
  for (const [table, keys] of request.keys) {
    words.push(`--source=${table}=${table}`, ...keys.map((key) => `--key=${table}=${key}`));
  }
  if (request.include !== undefined) words.push(`--include=${request.include}`);
  if (request.binary !== undefined) words.push(`--binary=${request.binary}`);
  else if (request.arm64) words.push("--arm64");

  // A shell that is set up for the command line must not change what is deployed.
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("ROWFOLD_")));
  const [file, ...first] = request.program === undefined ? launcher() : [request.program];
  const { error, status, signal, stdout, stderr } = spawnSync(file, [...first, ...words], { env, encoding: "utf8" });
  if (error) throw new Error(`cannot run ${file}: ${error.message}`);
  if (status !== 0) throw new Error(stderr.trim().replace(/^error: /, "") || `${file} ended with ${status ?? signal}`);
  // jsii passes this stream on to Python, and keeps standard output for itself.
  process.stderr.write(stderr);
  return JSON.parse(stdout);
}

function launcher(): [string, string] {
  try {
    return [process.execPath, require.resolve("rowfold/launcher.mjs")];
  } catch {
    throw new Error("the package `rowfold` is not installed. Install it beside rowfold-cdk, or give `program`");
  }
}
