import { relay } from "./relay.js";

/** @typedef {import("./mod.d.ts").Host} Host */

/** The pause after a look that got no answer. */
const RETRY_MS = 5_000;

/** @type {{ cancel(): void } | undefined} */
let timer;

/**
 * Tells the binary what only the mod can see, and does what it answers.
 * @param {Host} $
 */
async function look($) {
  let pause = RETRY_MS;
  try {
    const [box, info] = await Promise.all([$.prompt.read(), $.session.info()]);
    const answer = await relay($, "seat.look", { draft: box.text !== "", status: info.state?.status });
    pause = answer.lookInMs ?? pause;
    if (answer.clear) await $.command.run({ command: "clear" });
    if (answer.toModel) await $.prompt.submit({ text: answer.toModel });
  } catch {
    // The binary finds out at its next look that nothing came of this one.
  }
  lookIn($, pause);
}

/**
 * @param {Host} $
 * @param {number} ms
 */
function lookIn($, ms) {
  timer?.cancel();
  timer = $.clock.after(ms, () => void look($));
}

/**
 * Our variable beats every other way of setting a window.
 * @param {Host} $
 */
async function dropOurWindow($) {
  const ours = await $.env.get("TOKENSTILE_WINDOW_SET");
  if (!ours || ours !== (await $.env.get("CLAUDE_CODE_AUTO_COMPACT_WINDOW"))) return;
  await $.env.set("CLAUDE_CODE_AUTO_COMPACT_WINDOW", undefined);
  await $.env.set("TOKENSTILE_WINDOW_SET", undefined);
}

/** @param {import("./mod.d.ts").On} on */
export const registerSeat = (on) => {
  on("session.start", async ($, e, next) => {
    if (e.isInteractive) lookIn($, 0);
    await dropOurWindow($);
    const { breakdown } = (await $.session.usage({ breakdown: "summary" })).context;
    const inForce = { source: breakdown?.autocompactSource, window: breakdown?.rawMaxTokens };
    const { window } = await relay($, "seat.window", inForce);
    if (window) {
      await $.env.set("TOKENSTILE_WINDOW_SET", window);
      await $.env.set("CLAUDE_CODE_AUTO_COMPACT_WINDOW", window);
    }
    return next(e);
  });

  on("session.state", ($, e, next) => {
    if (timer && e.status === "idle") lookIn($, 0);
    return next(e);
  });

  on("command.run", async ($, e, next) => {
    if (e.command === "autocompact") await dropOurWindow($);
    return next(e);
  });
};
