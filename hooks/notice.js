import { relay } from "./relay.js";

/** @param {import("./mod.d.ts").On} on */
export const registerNotice = (on) => {
  // Only `prompt.submit` knows who sent a prompt, and the command hook runs inside it.
  /** @type {Set<import("./notice-api.d.ts").Submission>} */
  const submitting = new Set();

  on("prompt.submit", async (_$, e, next) => {
    submitting.add(e);
    try {
      return await next(e);
    } finally {
      submitting.delete(e);
    }
  });

  on("classic.UserPromptSubmit", (_$, e, next) => {
    const [match, rival] = [...submitting].filter(({ text }) => text === e.prompt);
    return next(match && !rival ? { ...e, tokenstile_origin: match.origin.kind } : e);
  });

  // A teammate's message reaches no command hook.
  on("session.receive", async ($, e, next) => {
    if (e.agentId || !e.origin.teammate) return next(e);
    const { refuse, toModel } = await relay($, "notice.teammate", { from: e.origin.teammate, text: e.text });
    if (refuse) return { consumed: refuse };
    if (toModel) await $.session.append({ message: { type: "user", content: [{ type: "text", text: toModel }] } });
    return next(e);
  });
};
