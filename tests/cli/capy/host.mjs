// A stand-in for one Capy thread, built from public accounts of its tools. The shell is real.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";

const AsyncFunction = (async () => {}).constructor;
export const dir = process.cwd();
export const skill = `${dir}/.agents/skills/tokenstile`;

/** The loader that the skill shows, with its paths filled in and without its last line. */
function loader(options) {
  const shown = readFileSync(`${skill}/SKILL.md`, "utf8").match(/```js\n([^`]|`(?!``))*/)[0];
  return shown
    .replace("```js\n", "")
    .replace('"/workspace/REPO/.agents/skills/tokenstile"', () => JSON.stringify(skill))
    .replace('"/workspace/REPO"', () => JSON.stringify(dir))
    .replace('record.md" }', () => `record.md", ...${JSON.stringify(options)} }`)
    .replace(/return run\.start.*\n$/, "");
}

export class Thread {
  tokens = 98_000;
  callCost = 200_000;
  clock = 0;
  slots = Infinity;
  tasks = [];
  /** How a subagent goes, by its prompt. */
  script = () => ({});
  /** The name of a tool that throws, once. */
  broken;

  /** One model call. Like Capy, it books the call only once the program has ended. */
  async execute(lastLine, options = {}) {
    const began = this.clock;
    let toolCalls = 0;
    const tool = (name, body) => async (input) => {
      assert.ok(++toolCalls <= 256, "too many tool calls");
      if (this.broken === name) {
        this.broken = undefined;
        throw new Error(`${name} is down`);
      }
      return body(input);
    };
    const tools = {
      capy: { bash: tool("bash", bash) },
      thread: { get: tool("counter", () => ({ cost: this.noCounter ? { dollars: 1 } : { tokens: this.tokens } })) },
      subagent: {
        create: tool("create", (input) => this.create(input)),
        start: tool("start", ({ indices }) => this.start(indices)),
        list: tool("list", () => ({ tasks: this.tasks.map(({ path, status }) => ({ path, status })) })),
        get: tool("get", ({ path }) => ({ summary: this.tasks[path - 1].result })),
      },
    };
    try {
      const program = new AsyncFunction("tools", "sleep", "now", loader(options) + lastLine);
      return await program(tools, async (ms) => this.pass(ms), async () => this.clock);
    } finally {
      this.tokens += this.callCost;
      assert.ok(this.clock - began < 300_000, "the prompt cache was lost");
    }
  }

  create({ tasks, start }) {
    assert.equal(start.machine, "shared");
    const indices = tasks.map((task) => {
      const usual = { ms: 30_000, cost: 500_000, ending: "done", summary: `${task.title} is fine` };
      const path = String(this.tasks.length + 1);
      return this.tasks.push({ ...task, ...usual, ...this.script(task.prompt), path, status: "draft" });
    });
    return { tasks: indices.map((index) => ({ index })), ...this.start(indices) };
  }

  start(indices) {
    const rejected = [];
    for (const index of indices) {
      const task = this.tasks[index - 1];
      assert.equal(task.status, "draft");
      if (this.running().length >= this.slots) rejected.push({ index });
      else Object.assign(task, { status: "idle", endsAt: this.clock + task.ms });
    }
    return { rejected };
  }

  running() {
    return this.tasks.filter((task) => task.endsAt !== undefined);
  }

  pass(ms) {
    this.clock += ms;
    for (const task of this.running()) {
      task.status = "working";
      if (task.endsAt > this.clock) continue;
      Object.assign(task, { status: task.ending, result: task.summary, endsAt: undefined });
      this.tokens += task.cost;
    }
  }
}

function bash({ command }) {
  const { status, stdout } = spawnSync("bash", ["-c", `exec 2>&1\n${command}`], { cwd: "/", encoding: "utf8" });
  return { exit_code: status, output: stdout };
}
