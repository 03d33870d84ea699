// The mod relays what command hooks cannot see or do. Every decision is the binary's.
import { registerBudget } from "./budget.js";
import { registerNotice } from "./notice.js";
import { registerSeat } from "./seat.js";

/** @param {import("./mod.d.ts").On} on */
export const register = (on) => {
  registerBudget(on);
  registerNotice(on);
  registerSeat(on);
};
