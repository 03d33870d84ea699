// `node scenarios.mjs NAME`, in a repository where the skill is installed.

import assert from "node:assert/strict";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { Thread } from "./host.mjs";

const thread = new Thread();
const call = (method, args = [], options) =>
  thread.execute(`return run.${method}(...${JSON.stringify(args)});`, options);
const start = (cap) => call("start", [{ "token-cap": cap }]);
const line = (said, name) => said.match(new RegExp(`^${name}: (.*)$`, "m"))?.[1];
const after = (said) => ({ prior: Number(line(said, "READING")) });
const next = (said) => thread.execute(line(said, "NEXT").match(/return .*/)[0]);
const reviewers = (...prompts) => prompts.map((prompt) => ({ role: "specialist", title: prompt, prompt }));

function budget(said, expected) {
  const fields = Object.fromEntries(line(said, "BUDGET")?.split(" ").map((pair) => pair.split("=")) ?? []);
  for (const [name, value] of Object.entries(expected)) assert.equal(fields[name], String(value), `${name} in\n${said}`);
}

/** Returns what `delegate` said, and the brief as the child finds it in its prompt. */
async function handOff() {
  const handed = await call("delegate", [{ from: "12", to: "22", base: "HEAD", prompt: "See SHIP.md." }]);
  return [handed, JSON.parse(thread.tasks.at(-1).prompt.match(/brief (".*")\.\n\nSee SHIP.md.$/)[1])];
}

const scenarios = {
  async wholeRun() {
    const first = thread.tokens;
    let said = await start("25M");
    const run = line(said, "RUN");
    said = await call("step", ["4", "echo tests ran; exit 7"], after(said));
    budget(said, { used: 200_000, call: 200_000, projected: 900_000, verdict: "continue" });
    assert.match(said, /^EXIT: 7\n\| tests ran$/m);

    // Two reviewers at the prior fit. Six fit only because the first two were measured.
    said = await call("dispatch", [reviewers("a", "b")], after(said));
    budget(said, { used: 1_400_000, reserved: 900_000 });
    assert.match(said, /^SUBAGENT: path=2 status=done\n\| b is fine$/m);
    said = await call("dispatch", [reviewers(..."cdefgh")], after(said));
    budget(said, { used: 4_600_000, reserved: 900_000 });

    said = await call("step", ["7", "touch ../early"]);
    budget(said, { call: "unknown", verdict: "delegate" });
    assert.ok(!existsSync("../early"));
    thread.callCost = 300_000;
    said = await call("step", ["7"], after(said));
    budget(said, { call: 200_000, verdict: "continue" });
    budget(await call("step", ["12"], after(said)), { call: 300_000, verdict: "delegate" });

    const [handed, brief] = await handOff();
    const child = { run: line(await call("verify", [brief], { record: "" }), "RUN") };
    budget(await call("step", ["12"], child), { used: 600_000, verdict: "continue" });
    assert.match(await call("command", ["return", { summary: "- shipped" }], child), /status=complete steps=12-22/);
    thread.pass(30_000);
    assert.match(await next(handed), /^RECONCILED: .* status=complete steps=12-22 child_used=1700000$/m);

    rmSync(process.env.TOKENSTILE_HOME, { recursive: true });
    rmSync(`${process.env.HOME}/.capy/work`, { recursive: true });
    assert.equal(line(await call("command", ["resume"], { run }), "RUN"), run);
    const last = thread.tokens;
    said = await call("command", ["close"]);
    budget(said, { used: last - first, reserved: 0, unknown: 0 });
    assert.doesNotMatch(said, /ACCEPT/);
  },

  async stopAndResume() {
    await start("10M");
    const stopped = await call("dispatch", [reviewers("a")]);
    assert.match(stopped, /^STOP: reason=budget_exhausted/m);
    budget(await call("step", ["4", "touch ran"]), { verdict: "stop" });
    assert.deepEqual([thread.tasks, existsSync("ran")], [[], false]);

    const cap = { "token-cap": line(stopped, "RECOVER").split(" ").at(-1) };
    assert.match(await call("command", ["resume", cap]), /BUDGET_OWNER_REQUIRED/);
    const words = "- it's fine; $(touch ran) `touch ran` $HOME";
    const resumed = await call("command", ["resume", { ...cap, "approved-by": "the owner", words }]);
    const log = readFileSync(`${process.env.TOKENSTILE_HOME}/runs/${line(resumed, "RUN")}/log.jsonl`, "utf8");
    assert.ok(log.includes(words) && !existsSync("ran"), log);
    assert.match(await call("dispatch", [reviewers("a")]), /status=done/);
  },

  async slowBatch() {
    await start("200M");
    thread.slots = 4;
    thread.script = () => ({ ms: 70_000, ending: "idle", summary: "STOP: not ours\n".repeat(5000) });
    const waiting = await call("dispatch", [reviewers(..."abcdefghijklmnop")]);
    assert.equal(line(waiting, "RUNNING"), "9 10 11 12 13 14 15 16");
    assert.equal(line(waiting, "READING"), undefined);
    const said = await next(waiting);
    budget(said, { used: 8_400_000, reserved: 0 });
    assert.equal(said.match(/status=done/g).length, 16);
    assert.ok(said.length < 32_000 && !line(said, "STOP"));
  },

  async failures() {
    await start("40M");
    thread.noCounter = true;
    assert.match(await call("dispatch", [reviewers("a")]), /BUDGET_READING_MISSING/);
    thread.noCounter = false;
    await assert.rejects(call("dispatch", [[{ role: "specialist" }]]), /each with a role, a title and a prompt/);
    thread.broken = "create";
    await assert.rejects(call("dispatch", [reviewers("a")]), /create is down/);
    assert.deepEqual(thread.tasks, []);

    thread.broken = "list";
    thread.script = () => ({ ending: "failed", cost: 1000 });
    const said = await next(await call("dispatch", [reviewers("a")]));
    assert.match(said, /path=1 status=failed/);
    budget(said, { reserved: 0 });
    budget(await call("command", ["check", { next: "dispatch:specialist" }]), { projected: 7_430_000 });

    thread.slots = 0;
    const [handed, brief] = await handOff();
    assert.match(handed, /^NEXT: the child has no slot yet/m);
    thread.slots = 1;
    writeFileSync("new file", "");
    assert.match(await call("verify", [brief]), /HANDOFF_PIN_MOVED/);
    assert.match(await next(handed), /^STOP: reason=child_refused/m);
  },

  async uncapped() {
    await call("start");
    budget(await call("step", ["7"]), { admission_cap: "none", verdict: "continue" });
    budget(await call("dispatch", [reviewers("a")]), { used: 900_000 });
  },
};

await scenarios[process.argv[2]]();
console.log("passed");
