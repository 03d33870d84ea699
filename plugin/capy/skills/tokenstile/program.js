// Runs inside one of Capy's execute programs, where the counter and the subagents are in reach.
// It decides nothing: the binary does. SKILL.md has the loader, which runs this text as a function body.

/**
 * @typedef {{ model_id: string, reasoning_mode?: string }} Model
 * @typedef {{ title: string, prompt: string }} Task
 * @typedef {{ paths: string[], token?: string }} Ticket A batch has a token, and a handoff has none.
 * @typedef {Record<string, string | number | boolean | undefined>} Flags
 * @typedef {{ ok: boolean, text: string }} Said
 * @typedef {{ status: string, summary?: string | null }} Ending
 *
 * @typedef {object} Tools
 * @property {{ bash(call: { command: string, description: string, timeout: number }):
 *   Promise<{ exit_code: number, output?: string }> }} capy
 * @property {{ get(call: { thread_id: string }): Promise<{ cost?: { tokens?: number } }> }} thread
 * @property {{
 *   create(call: { tasks: Task[], start: { machine: string, model?: Model } }):
 *     Promise<{ tasks: { index: number }[], rejected?: unknown[] }>,
 *   start(call: { indices: number[], machine: string, model?: Model }): Promise<unknown>,
 *   list(call: object): Promise<{ tasks: { path: string, status: string }[] }>,
 *   get(call: { path: string, transcript: string }): Promise<{ summary?: string | null }>,
 * }} subagent
 *
 * @typedef {object} Options
 * @property {Tools} tools
 * @property {(ms: number) => Promise<unknown>} sleep
 * @property {() => Promise<number>} now
 * @property {string} skill This folder.
 * @property {string} dir The repository.
 * @property {string} [record]
 * @property {string} [run] Takes the place of `record`.
 * @property {number} [prior] The READING that the call just before this one printed.
 * @property {Model} [model] For subagents.
 */

/** What a call costs on Capy with next to nothing in its context. */
const CALL_FLOOR = "150K";
/** A gap of 5 minutes loses the prompt cache, so a program returns well before that. */
const PATIENCE_MS = 200_000;
const POLL_MS = 20_000;
/** With more, polling could pass Capy's limit of 256 tool calls a program. */
const MOST_TASKS = 16;
/** Capy truncates long returns. */
const MOST_QUOTED = 24_000;

/** @param {unknown} value */
const word = (value) => `'${String(value).replaceAll("'", "'\\''")}'`;

/** @param {string} path */
const pathWord = (path) => (path.startsWith("~/") ? `"$HOME"/${word(path.slice(2))}` : word(path));

/**
 * @param {Said} said
 * @param {string} name
 */
const field = (said, name) => said.text.match(new RegExp(`^${name}: (.*)$`, "m"))?.[1];

/** @param {Said} said */
const isAdmitted = (said) => said.ok && /\bverdict=continue\b/.test(field(said, "BUDGET") ?? "");

/**
 * Others' text gets a margin, so that it cannot pass for one of our lines.
 * @param {string} text
 * @param {number} room
 */
function quoted(text, room) {
  const whole = text.trimEnd().replace(/^/gm, "| ");
  if (whole.length <= room) return whole;
  return `${whole.slice(0, room / 2)}\n| [${whole.length - room} characters left out]\n| ${whole.slice(-room / 2)}`;
}

/** @param {Options} options */
export default async function open({ tools, sleep, now, skill, dir, record, run, prior, model }) {
  const deadline = (await now()) + PATIENCE_MS;
  const where = { machine: "shared", ...(model && { model }) };
  /** @type {number | undefined} */
  let reading;

  /**
   * @param {string} command
   * @returns {Promise<Said & { code: number }>}
   */
  async function shell(command, description = "tokenstile", timeout = 120) {
    const result = await tools.capy.bash({ command: `cd ${pathWord(dir)} || exit\n${command}`, description, timeout });
    return { ok: result.exit_code === 0, code: result.exit_code, text: (result.output ?? "").trimEnd() };
  }

  const setup = await shell(`sh ${pathWord(`${skill}/setup.sh`)}`);
  if (!setup.ok) throw new Error(setup.text);
  const binary = word(setup.text.split("\n").at(-1));
  const locator = run ? `--run ${word(run)}` : record ? `--record ${pathWord(record)}` : "";

  /**
   * @param {string} name
   * @param {Flags} flags
   */
  function call(name, flags, on = locator) {
    const given = Object.entries(flags).filter(([, value]) => value !== undefined && value !== false);
    const words = given.map(([flag, value]) => word(value === true ? `--${flag}` : `--${flag}=${value}`));
    return shell([binary, word(name), on, ...words].join(" "));
  }

  /**
   * With no counter the reading is left out, and under a cap the binary refuses.
   * @param {string} name
   * @param {Flags} flags
   */
  async function metered(name, flags = {}) {
    reading = (await tools.thread.get({ thread_id: "this" })).cost?.tokens ?? undefined;
    const readings = reading === undefined ? {} : { reading, "prior-reading": prior };
    // Later readings in this program include what its subagents spent.
    prior = undefined;
    return call(name, { ...flags, ...readings });
  }

  /** @param {string[]} lines */
  const report = (...lines) => [...lines, ...(reading === undefined ? [] : [`READING: ${reading}`])].join("\n");

  /** @param {Ticket} ticket */
  const collectLine = (ticket) => `return run.collect(${JSON.stringify(ticket)});`;

  /** @param {Task[]} tasks */
  async function create(tasks) {
    const created = await tools.subagent.create({ tasks, start: where });
    return { paths: created.tasks.map((task) => String(task.index)), isQueued: Boolean(created.rejected?.length) };
  }

  /**
   * Polls until all have ended or it is time to return. Those that found no free slot are started again.
   * @param {string[]} paths
   */
  async function watch(paths) {
    /** @type {Map<string, Ending>} */
    const ended = new Map();
    for (;;) {
      const { tasks } = await tools.subagent.list({});
      const indices = [];
      for (const path of paths.filter((path) => !ended.has(path))) {
        const status = tasks.find((task) => task.path === path)?.status ?? "missing";
        if (status === "draft") indices.push(Number(path));
        if (["failed", "stopped", "missing"].includes(status)) ended.set(path, { status });
        if (status !== "done" && status !== "idle") continue;
        // A subagent is also idle before it has run.
        const { summary } = await tools.subagent.get({ path, transcript: "none" });
        if (summary || status === "done") ended.set(path, { status: "done", summary });
      }
      if (indices.length > 0) await tools.subagent.start({ indices, ...where });
      if (ended.size === paths.length || (await now()) + POLL_MS > deadline) return ended;
      await sleep(POLL_MS);
    }
  }

  /**
   * Only a batch that ran whole is settled with a reading, which the run takes as the price of the next.
   * @param {string} token
   * @param {boolean} ranWhole
   */
  async function finish(token, ranWhole) {
    if (!ranWhole) await call("dispatch", { finish: token });
    return metered("dispatch", { finish: token });
  }

  /** @param {Ticket} ticket */
  async function collect(ticket) {
    const { paths, token } = ticket;
    prior = undefined;
    const ended = await watch(paths);
    const running = paths.filter((path) => !ended.has(path));
    if (running.length > 0) return `RUNNING: ${running.join(" ")}\nNEXT: ${collectLine(ticket)}`;
    const ranWhole = [...ended.values()].every(({ status }) => status === "done");
    const settled = await (token ? finish(token, ranWhole) : metered("reconcile"));
    const results = paths.flatMap((path) => [
      `SUBAGENT: path=${path} status=${ended.get(path)?.status}`,
      quoted(ended.get(path)?.summary ?? "", Math.floor(MOST_QUOTED / paths.length)),
    ]);
    return report(settled.text, ...results);
  }

  return {
    collect,

    /** @param {Flags} flags */
    start: async (flags = {}) => report((await metered("start", { "call-floor": CALL_FLOOR, ...flags })).text),

    /**
     * @param {string} name
     * @param {Flags} [flags]
     */
    command: async (name, flags) => report((await metered(name, flags)).text),

    /** @param {string} brief */
    verify: async (brief) => (await call("verify-handoff", { in: brief }, "")).text,

    /**
     * @param {string} next
     * @param {string} [command] The step's first shell command, which runs only if the step is admitted.
     */
    async step(next, command, timeout = 200) {
      const checked = await metered("check", { next });
      if (!isAdmitted(checked) || !command) return report(checked.text);
      const { code, text } = await shell(command, `Step ${next}`, timeout);
      return report(checked.text, `EXIT: ${code}`, quoted(text, MOST_QUOTED));
    },

    /** @param {(Task & { role: string })[]} batch */
    async dispatch(batch) {
      if (!(batch.length > 0 && batch.length <= MOST_TASKS && batch.every((t) => t.role && t.title && t.prompt))) {
        throw new Error(`Give dispatch 1 to ${MOST_TASKS} tasks, each with a role, a title and a prompt.`);
      }
      const checked = await metered("check", { next: `dispatch:${batch.map((task) => task.role).join(",")}` });
      if (!isAdmitted(checked)) return report(checked.text);
      const started = await call("dispatch", { start: "whole batch", reservation: field(checked, "RESERVATION") });
      if (!started.ok) return report(started.text);
      const token = started.text.split("\n")[0];
      const { paths } = await create(batch.map(({ title, prompt }) => ({ title, prompt }))).catch(async (error) => {
        await finish(token, false);
        throw error;
      });
      // They are running by now, so the ticket must reach the model whatever happens.
      return collect({ paths, token }).catch(
        (error) => `ERROR: ${JSON.stringify(String(error))}\nNEXT: ${collectLine({ paths, token })}`,
      );
    },

    /**
     * Does not wait: each call that the parent spent polling would count against the child's cap.
     * @param {Flags & { prompt?: string }} request The flags of `handoff`, and what the steps are.
     */
    async delegate({ prompt = "", ...flags }) {
      const handed = await metered("handoff", flags);
      const brief = field(handed, "HANDOFF");
      if (!handed.ok || !brief) return report(handed.text);
      const orders =
        `Read ${skill}/SKILL.md and follow "As a child", with dir ${JSON.stringify(dir)} ` +
        `and the tokenstile brief ${JSON.stringify(brief)}.`;
      const title = `Steps ${flags.from}-${flags.to}`;
      const { paths, isQueued } = await create([{ title, prompt: `${orders}\n\n${prompt}` }]);
      const first = isQueued ? "the child has no slot yet, so now run" : "end your turn; when the child wakes you, run";
      return `${handed.text}\nNEXT: ${first}: ${collectLine({ paths })}`;
    },
  };
}
