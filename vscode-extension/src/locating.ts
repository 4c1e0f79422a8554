// Finds a server that starts, and installs the bundled one.

import { execFile, ExecFileException } from "node:child_process";
import { readdir } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

const PROBE_TIMEOUT_MS = 30_000;
const OUTPUT_LIMIT_BYTES = 64 << 20;
const ERROR_LINES_SHOWN = 3;
const PYTHON_NAMES = ["python3", "python", "python3.13", "python3.12", "python3.11"];
const CAN_HOST_SERVER = "import sys, ensurepip; sys.exit(sys.version_info < (3, 11, 5))";

/** A way to call `dispatchlens`, which may or may not work. */
export interface Candidate {
  /** Where it comes from, in words for the user. */
  origin: string;
  command: string;
  args: string[];
}

export interface SearchResult {
  found?: Candidate;
  /** Each candidate that failed, with the reason. */
  tried: string[];
}

interface Limits {
  timeout?: number;
  signal?: AbortSignal;
}

/**
 * Runs a program, and returns its standard output.
 * It runs outside the workspace and without a shell, so that nothing in the workspace can stand in for a tool.
 */
function execute(command: string, args: string[], limits: Limits = {}): Promise<string> {
  const options = { cwd: tmpdir(), maxBuffer: OUTPUT_LIMIT_BYTES, ...limits };
  return new Promise((resolve, reject) => {
    execFile(command, args, options, (error, stdout, stderr) => {
      if (error) {
        reject(new Error(describeFailure(error, stderr)));
      } else {
        resolve(stdout);
      }
    });
  });
}

function describeFailure(error: ExecFileException, stderr: string): string {
  if (error.code === "ENOENT") return "not found";
  const lastLines = stderr.trim().split("\n").slice(-ERROR_LINES_SHOWN);
  return lastLines.join(" ") || error.message;
}

/** Returns the interpreter of a virtual environment. */
function pythonIn(environment: string): string {
  return process.platform === "win32" ? join(environment, "Scripts", "python.exe") : join(environment, "bin", "python");
}

/** Returns where to look for the server, in order. A user who has set a path would want no other in its place. */
export function candidates(setting: string, selectedPython: string | undefined, environment: string): Candidate[] {
  if (setting) return [{ origin: "the setting dispatchlens.serverPath", command: setting, args: [] }];
  const asModule = ["-P", "-m", "dispatchlens"];
  const fallbacks = [
    { origin: "PATH", command: "dispatchlens", args: [] },
    { origin: "the private environment", command: pythonIn(environment), args: asModule },
  ];
  if (!selectedPython) return fallbacks;
  return [{ origin: "the selected Python", command: selectedPython, args: asModule }, ...fallbacks];
}

/** Returns the first candidate that turns out to be Dispatch Lens. */
export async function search(candidates: Candidate[]): Promise<SearchResult> {
  const tried: string[] = [];
  for (const candidate of candidates) {
    const problem = await problemWith(candidate);
    if (problem === undefined) return { found: candidate, tried };
    tried.push(`${candidate.origin} (${candidate.command}: ${problem})`);
  }
  return { tried };
}

/** Returns why a candidate is no server, or undefined if it is one. */
async function problemWith(candidate: Candidate): Promise<string | undefined> {
  try {
    const version = await execute(candidate.command, [...candidate.args, "--version"], { timeout: PROBE_TIMEOUT_MS });
    return version.startsWith("dispatchlens ") ? undefined : "not Dispatch Lens";
  } catch (error) {
    return (error as Error).message;
  }
}

/** Makes a fresh virtual environment, and installs the wheel from `bundledFolder` in it, with `extras` such as `[iree]`. */
export async function install(
  selectedPython: string | undefined,
  bundledFolder: string,
  environment: string,
  extras: string,
  signal?: AbortSignal,
): Promise<void> {
  const bundledFiles = await readdir(bundledFolder);
  const wheelName = bundledFiles.find((name) => name.endsWith(".whl"));
  if (!wheelName) throw new Error("this build of the extension bundles no wheel");
  const python = await suitablePython(selectedPython ? [selectedPython, ...PYTHON_NAMES] : PYTHON_NAMES);
  await execute(python, ["-I", "-m", "venv", "--clear", environment], { signal });
  const wheel = join(bundledFolder, wheelName);
  await execute(pythonIn(environment), ["-P", "-m", "pip", "install", "--quiet", wheel + extras], { signal });
}

/** Returns the first interpreter that is recent enough, and can make a virtual environment. */
async function suitablePython(interpreters: string[]): Promise<string> {
  for (const interpreter of interpreters) {
    try {
      await execute(interpreter, ["-I", "-c", CAN_HOST_SERVER], { timeout: PROBE_TIMEOUT_MS });
      return interpreter;
    } catch {
      continue;
    }
  }
  throw new Error(`it needs Python 3.11.5 or later with venv, and none of these is that: ${interpreters.join(", ")}`);
}
