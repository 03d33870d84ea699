// `tokenstile bundle` puts the binary's absolute path here.
const HOOK = "tokenstile-hook";

/**
 * Sends one message to the binary. Any fault gives an empty answer: the command hooks still enforce.
 * @param {import("./mod.d.ts").Host} $
 * @param {string} name
 * @param {Record<string, unknown>} [fields]
 * @returns {Promise<import("./mod.d.ts").Answer>}
 */
export async function relay($, name, fields) {
  try {
    const [env, info] = await Promise.all([$.process.hookEnv(), $.session.info()]);
    const stdin = JSON.stringify({
      hook_event_name: `mod:${name}`,
      session_id: env.CLAUDE_CODE_SESSION_ID,
      transcript_path: info.transcriptPath,
      ...fields,
    });
    const { stdout } = await $.process.run([HOOK], { stdin, env, timeoutMs: 10_000 });
    const answer = stdout ? JSON.parse(stdout) : {};
    if (answer.toUser) $.ui.log(answer.toUser);
    return answer;
  } catch {
    return {};
  }
}
