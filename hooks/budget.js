import { relay } from "./relay.js";

/** @param {import("./mod.d.ts").On} on */
export const registerBudget = (on) => {
  on("turn.step", async function* ($, e, next) {
    const { refuse } = await relay($, "requesting", { agent_id: e.agentId });
    if (refuse) {
      yield { kind: "text", index: 0, text: refuse };
      return { turnId: e.turnId, index: e.index, answer: refuse, toolUses: [], stopReason: "end_turn", usage: null };
    }
    const result = yield* next(e);
    const tool_calls = result.toolUses.map(({ name, input }) => ({ tool_name: name, tool_input: input }));
    await relay($, "replied", { agent_id: e.agentId, usage: result.usage, tool_calls });
    return result;
  });

  on("agent.spawn", async ($, e, next) => {
    const { refuse } = await relay($, "spawning", {
      agent_id: e.parentAgentId,
      agent_type: e.subagentType,
      tool_use_id: e.tool_use_id,
      fork: e.fork,
      workflow: e.workflow,
      resume: e.resume,
    });
    return refuse ? { deny: refuse } : next(e);
  });

  on("command.run", { command: ["tokenstile:cap", "tokenstile:budget"] }, async ($, e, next) => {
    const { refuse } = await relay($, "budget.command", { command: e.command, arguments: e.args, origin: e.origin.kind });
    return refuse ? { text: refuse, isTextDisplayOnly: true } : next(e);
  });

  on("turn.complete", async ($, e, next) => {
    if (e.agentId) await relay($, "agent-ended", { agent_id: e.agentId });
    return next(e);
  });
};
