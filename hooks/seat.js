/** @param {import("./mod.d.ts").On} _on */
export const registerSeat = (_on) => {};
