/** @param {import("./mod.d.ts").On} _on */
export const registerNotice = (_on) => {};
